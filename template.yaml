AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: toolcrib gives Claude any number of tools. See docs/deploy.md.

Metadata:
  cfn-lint:
    config:
      # These two object to the empty defaults, which the conditions keep from being used.
      ignore_checks: [W1031, W1033]

Parameters:
  Model:
    Type: String
    Default: claude-sonnet-5-6
    MinLength: 1
    Description: The Claude model for runs.
  Provider:
    Type: String
    Default: anthropic
    AllowedValues: [anthropic, bedrock]
    Description: Who serves Claude. Amazon Bedrock takes the functions' roles in place of a key.
  BedrockGeography:
    Type: String
    Default: global
    AllowedPattern: "[a-z-]+"
    Description: Where Bedrock may work on a request. Either global, or a geography such as us or eu.
  ClaudeWorkspaceId:
    Type: String
    Default: ""
    Description: A workspace of Claude Platform on AWS, to use in place of an API key.
  AnthropicWorkspaceId:
    Type: String
    Default: ""
    Description: The workspace to act in, for an API key that is not scoped to one.
  ClaudeBaseUrl:
    Type: String
    Default: https://api.anthropic.com
    Description: Where requests with an API key go.
  SearchIndex:
    Type: String
    Default: domain
    AllowedValues: [domain, existing, none]
    Description: Where BM25 runs. A new OpenSearch domain, an existing one, or in the functions.
  OpenSearchInstanceType:
    Type: String
    Default: m7g.medium.search
    Description: For a new domain, the type of its one node.
  OpenSearchEndpoint:
    Type: String
    Default: ""
    Description: For an existing domain, its endpoint.
  OpenSearchArn:
    Type: String
    Default: ""
    Description: For an existing domain, its ARN.
  SearchIndexPrefix:
    Type: String
    Default: toolcrib
    AllowedPattern: "[a-z][a-z0-9_]*"
    Description: How this stack's index names begin. Stacks that share a domain need their own.
  ToolFunctionArns:
    Type: String
    Default: ""
    Description: The Lambda functions that tools may invoke. ARNs, with commas and wildcards.
  ToolRoleArns:
    Type: String
    Default: ""
    Description: The roles that tools may assume to sign requests. ARNs, with commas and wildcards.
  ReplyQueueArns:
    Type: String
    Default: ""
    Description: The queues that results may be sent to. ARNs, with commas and wildcards.
  EventBusName:
    Type: String
    Default: ""
    AllowedPattern: "[^:]*"
    ConstraintDescription: must be the bus's name, not its ARN
    Description: An EventBridge bus, such as default, that hears of each run that ends or waits.
  PublicUrl:
    Type: String
    Default: ""
    Description: Where browsers reach the API, if a custom domain is in front of it.
  SubnetIds:
    Type: String
    Default: ""
    Description: Private subnets for the functions, with commas. They need a route to the internet.
  SecurityGroupIds:
    Type: String
    Default: ""
    Description: With subnets, the functions' security groups, with commas.
  QueueTools:
    Type: String
    Default: "*"
    MinLength: 1
    Description: Globs for the tools that runs from the jobs queue may use.
  SlackTools:
    Type: String
    Default: "*"
    MinLength: 1
    Description: Globs for the tools that runs from Slack may use.
  SlackApprovers:
    Type: String
    Default: ""
    Description: Ids of the Slack users who may approve any call, with commas.
  SlackAllowGuests:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Also answer Slack's guests and people from other workspaces.
  OidcIssuer:
    Type: String
    Default: ""
    Description: An OpenID provider whose access tokens work as keys do. See docs/sign-in.md.
  OidcAudience:
    Type: String
    Default: ""
    Description: The public URL of /mcp, and then any other audience that a token may have.
  OidcScopes:
    Type: String
    Default: ""
    Description: The scopes that a token must have.
  OidcGroups:
    Type: String
    Default: ""
    Description: A JSON object with each group's tools, agents and role.
  OidcGroupsClaim:
    Type: String
    Default: groups
    Description: The claim that lists a person's groups.
  ThreadDays:
    Type: Number
    Default: 30
    MinValue: 1
    MaxValue: 36500
    Description: How long a thread is kept after its last run.
  AuditDays:
    Type: Number
    Default: 400
    MinValue: 1
    MaxValue: 36500
    Description: How long an audit record is kept.
  LogDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 7, 14, 30, 60, 90, 180, 365, 731, 1827, 3653]
    Description: How long logs are kept.
  AlarmTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic for the alarms to notify.
  Tracing:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Send traces to X-Ray.
  OtlpEndpoint:
    Type: String
    Default: ""
    Description: An OpenTelemetry collector's OTLP/HTTP address, for the spans of runs.
  Streaming:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Send text as it is written. It needs a Region with response streaming.

Rules:
  ExistingDomainIsNamed:
    RuleCondition: !Equals [!Ref SearchIndex, existing]
    Assertions:
      - Assert: !And
          - !Not [!Equals [!Ref OpenSearchEndpoint, ""]]
          - !Not [!Equals [!Ref OpenSearchArn, ""]]
        AssertDescription: SearchIndex=existing needs OpenSearchEndpoint and OpenSearchArn.
  OnlyAnExistingDomainIsNamed:
    RuleCondition: !Not [!Equals [!Ref SearchIndex, existing]]
    Assertions:
      - Assert: !And [!Equals [!Ref OpenSearchEndpoint, ""], !Equals [!Ref OpenSearchArn, ""]]
        AssertDescription: OpenSearchEndpoint and OpenSearchArn need SearchIndex=existing.
  OnlyANewDomainHasAType:
    RuleCondition: !Not [!Equals [!Ref SearchIndex, domain]]
    Assertions:
      - Assert: !Equals [!Ref OpenSearchInstanceType, m7g.medium.search]
        AssertDescription: OpenSearchInstanceType needs SearchIndex=domain.
  WorkspaceHasItsOwnAddress:
    RuleCondition: !Not [!Equals [!Ref ClaudeWorkspaceId, ""]]
    Assertions:
      - Assert: !Equals [!Ref ClaudeBaseUrl, "https://api.anthropic.com"]
        AssertDescription: ClaudeBaseUrl is for an API key, so it can't go with ClaudeWorkspaceId.
  BedrockHasNoKeyOrWorkspace:
    RuleCondition: !Equals [!Ref Provider, bedrock]
    Assertions:
      - Assert: !And
          - !Equals [!Ref ClaudeWorkspaceId, ""]
          - !Equals [!Ref AnthropicWorkspaceId, ""]
          - !Equals [!Ref ClaudeBaseUrl, "https://api.anthropic.com"]
        AssertDescription: Provider=bedrock takes no workspace and no ClaudeBaseUrl.
  OnlyBedrockHasAGeography:
    RuleCondition: !Not [!Equals [!Ref Provider, bedrock]]
    Assertions:
      - Assert: !Equals [!Ref BedrockGeography, global]
        AssertDescription: BedrockGeography needs Provider=bedrock.
  GroupsHaveSubnets:
    RuleCondition: !Not [!Equals [!Ref SecurityGroupIds, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref SubnetIds, ""]]
        AssertDescription: SecurityGroupIds needs SubnetIds.
  SubnetsHaveGroups:
    RuleCondition: !Not [!Equals [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds.

Conditions:
  NewDomain: !Equals [!Ref SearchIndex, domain]
  ExistingDomain: !Equals [!Ref SearchIndex, existing]
  AnyDomain: !Not [!Equals [!Ref SearchIndex, none]]
  ClaudeOnAws: !Not [!Equals [!Ref ClaudeWorkspaceId, ""]]
  OnBedrock: !Equals [!Ref Provider, bedrock]
  ToolFunctions: !Not [!Equals [!Ref ToolFunctionArns, ""]]
  ToolRoles: !Not [!Equals [!Ref ToolRoleArns, ""]]
  ReplyQueues: !Not [!Equals [!Ref ReplyQueueArns, ""]]
  RunEvents: !Not [!Equals [!Ref EventBusName, ""]]
  InVpc: !Not [!Equals [!Ref SubnetIds, ""]]
  Notified: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  Traced: !Equals [!Ref Tracing, "true"]
  Streams: !And
    - !Equals [!Ref Streaming, "true"]
    # The adapter's layer is published in this partition.
    - !Equals [!Ref AWS::Partition, aws]
    # The emulators, which have this account, support neither response streaming nor public layers.
    - !Not [!Equals [!Ref AWS::AccountId, "000000000000"]]

Globals:
  Function:
    # The layer's build reads this line.
    Runtime: python3.13
    # On Lambda's arm64, onnxruntime has crashed at import: microsoft/onnxruntime#10038.
    Architectures: [x86_64]
    Handler: handler.handle
    # One whole vCPU, for the embedding model.
    MemorySize: 1769
    Layers: [!Ref CoreLayer]
    Tracing: !If [Traced, Active, PassThrough]
    VpcConfig: !If
      - InVpc
      - SubnetIds: !Split [",", !Ref SubnetIds]
        SecurityGroupIds: !Split [",", !Ref SecurityGroupIds]
      - !Ref AWS::NoValue
    Environment:
      # Any other TOOLCRIB_ setting can be added here.
      Variables:
        TOOLCRIB_MODEL: !Ref Model
        TOOLCRIB_PROVIDER: !Ref Provider
        TOOLCRIB_BEDROCK_GEOGRAPHY: !Ref BedrockGeography
        TOOLCRIB_CLAUDE_WORKSPACE_ID: !Ref ClaudeWorkspaceId
        TOOLCRIB_ANTHROPIC_WORKSPACE_ID: !Ref AnthropicWorkspaceId
        TOOLCRIB_THREAD_DAYS: !Ref ThreadDays
        TOOLCRIB_AUDIT_DAYS: !Ref AuditDays
        TOOLCRIB_QUEUE_TOOLS: !Ref QueueTools
        TOOLCRIB_SLACK_TOOLS: !Ref SlackTools
        TOOLCRIB_SLACK_APPROVERS: !Ref SlackApprovers
        TOOLCRIB_SLACK_ALLOW_GUESTS: !Ref SlackAllowGuests
        TOOLCRIB_OIDC_ISSUER: !Ref OidcIssuer
        TOOLCRIB_OIDC_AUDIENCE: !Ref OidcAudience
        TOOLCRIB_OIDC_SCOPES: !Ref OidcScopes
        TOOLCRIB_OIDC_GROUPS: !Ref OidcGroups
        TOOLCRIB_OIDC_GROUPS_CLAIM: !Ref OidcGroupsClaim
        TOOLCRIB_PUBLIC_URL: !Ref PublicUrl
        TOOLCRIB_CONNECTIONS_KEY: !GetAtt ConnectionsKey.Arn
        TOOLCRIB_EVENT_BUS: !Ref EventBusName
        TOOLCRIB_TABLE: !Ref Table
        TOOLCRIB_CATALOG_TABLE: !Ref CatalogTable
        TOOLCRIB_BUCKET: !Ref Bucket
        TOOLCRIB_STEPS_QUEUE_URL: !Ref StepsQueue
        TOOLCRIB_BATCH_QUEUE_URL: !Ref BatchQueue
        TOOLCRIB_JOBS_QUEUE_URL: !Ref JobsQueue
        TOOLCRIB_JOBS_DEAD_LETTER_URL: !Ref JobsDeadLetters
        TOOLCRIB_SANDBOX_FUNCTION: !Ref Sandbox
        TOOLCRIB_SECRETS_PREFIX: !Sub ${AWS::StackName}/tools/
        TOOLCRIB_OWN_SECRETS_PREFIX: !Sub ${AWS::StackName}/own/
        TOOLCRIB_OPENSEARCH_URL: !If
          - NewDomain
          - !GetAtt Domain.DomainEndpoint
          - !If [ExistingDomain, !Ref OpenSearchEndpoint, ""]
        TOOLCRIB_OPENSEARCH_INDEX: !Ref SearchIndexPrefix
        ANTHROPIC_BASE_URL: !Ref ClaudeBaseUrl
        POWERTOOLS_SERVICE_NAME: !Ref AWS::StackName
        POWERTOOLS_TRACE_DISABLED: !If [Traced, "false", "true"]
        OTEL_EXPORTER_OTLP_ENDPOINT: !Ref OtlpEndpoint
        ORT_DISABLE_TELEMETRY: "1"

Resources:
  # Functions

  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      LayerName: !Sub ${AWS::StackName}-core
      ContentUri: layers/core
      RetentionPolicy: Delete

  Gateway:
    Type: AWS::Serverless::Api
    Properties:
      Name: !Ref AWS::StackName
      StageName: api
      # Without this, SAM publishes a second stage, named Stage, that has no throttle.
      OpenApiVersion: 3.0.1
      EndpointConfiguration: {Type: REGIONAL}
      TracingEnabled: !If [Traced, true, false]
      # Bodies then pass byte for byte, and grow by a third at most on their way to the function.
      BinaryMediaTypes: ["*~1*"]
      MethodSettings:
        - {HttpMethod: "*", ResourcePath: /*, ThrottlingRateLimit: 200, ThrottlingBurstLimit: 400}
      # SAM would not notice that a change of Streaming changes the routes.
      AlwaysDeploy: true
      # The stream function's routes. As events they would need a newer SAM than LocalStack has.
      MergeDefinitions: true
      DefinitionBody:
        openapi: 3.0.1
        info: {title: !Ref AWS::StackName, version: "1.0"}
        paths:
          /v1/runs/{id}/events: !If
            - Streams
            - get:
                responses: {}
                x-amazon-apigateway-integration:
                  type: aws_proxy
                  httpMethod: POST
                  responseTransferMode: STREAM
                  timeoutInMillis: 900000
                  uri: !Sub arn:aws:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${Stream.Arn}/response-streaming-invocations
            - !Ref AWS::NoValue
          /v1/chat/completions: !If
            - Streams
            - post:
                responses: {}
                x-amazon-apigateway-integration:
                  type: aws_proxy
                  httpMethod: POST
                  responseTransferMode: STREAM
                  timeoutInMillis: 900000
                  uri: !Sub arn:aws:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${Stream.Arn}/response-streaming-invocations
            - !Ref AWS::NoValue

  # The gateway refers to the api function, so that function's variables cannot refer back to it.
  GatewayUrl:
    Type: AWS::SecretsManager::Secret
    Properties:
      Name: !Sub ${AWS::StackName}/own/url
      Description: The stack's own address, for sign-in links. It is no secret.
      SecretString: !Sub https://${Gateway}.execute-api.${AWS::Region}.${AWS::URLSuffix}/api

  Api:
    Type: AWS::Serverless::Function
    Metadata: {SkipBuild: true}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-api
      CodeUri: functions/api
      Role: !GetAtt ApiRole.Arn
      LoggingConfig: {LogGroup: !Ref Logs}
      # The gateway gives up after 29 s, but an import that is under way may as well finish.
      Timeout: 60
      Events:
        Root: {Type: Api, Properties: {RestApiId: !Ref Gateway, Path: /, Method: GET}}
        # Not ANY, which MiniStack drops from the API's definition.
        Get: {Type: Api, Properties: {RestApiId: !Ref Gateway, Path: "/{proxy+}", Method: GET}}
        Post: {Type: Api, Properties: {RestApiId: !Ref Gateway, Path: "/{proxy+}", Method: POST}}
        Put: {Type: Api, Properties: {RestApiId: !Ref Gateway, Path: "/{proxy+}", Method: PUT}}
        Patch: {Type: Api, Properties: {RestApiId: !Ref Gateway, Path: "/{proxy+}", Method: PATCH}}
        Delete: {Type: Api, Properties: {RestApiId: !Ref Gateway, Path: "/{proxy+}", Method: DELETE}}

  # Python's runtime cannot stream a reply, so here Lambda Web Adapter runs the API as a web server.
  Stream:
    Type: AWS::Serverless::Function
    Condition: Streams
    Metadata: {SkipBuild: true}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-stream
      CodeUri: functions/stream
      Handler: run.sh
      Layers:
        - !Sub arn:aws:lambda:${AWS::Region}:753240598075:layer:LambdaAdapterLayerX86:27
      Role: !GetAtt ApiRole.Arn
      LoggingConfig: {LogGroup: !Ref Logs}
      Timeout: 900
      Environment:
        Variables:
          AWS_LAMBDA_EXEC_WRAPPER: /opt/bootstrap
          AWS_LWA_INVOKE_MODE: response_stream
          AWS_LWA_READINESS_CHECK_PATH: /health

  StreamPermission:
    Type: AWS::Lambda::Permission
    Condition: Streams
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Stream
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:aws:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/*

  Worker:
    Type: AWS::Serverless::Function
    Metadata: {SkipBuild: true}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-worker
      CodeUri: functions/worker
      Role: !GetAtt WorkerRole.Arn
      LoggingConfig: {LogGroup: !Ref Logs}
      # Three times the longest tool call.
      Timeout: 900
      # A long run queues itself again. Its budgets end it, not Lambda's count of 16.
      RecursiveLoop: Allow
      Events:
        # One message at a time, because a batch would share one timeout.
        Steps:
          Type: SQS
          Properties:
            Queue: !GetAtt StepsQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
        # MaximumConcurrency is how many jobs are worked at once, here and under Batch.
        Jobs:
          Type: SQS
          Properties:
            Queue: !GetAtt JobsQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 5}
        Batch:
          Type: SQS
          Properties:
            Queue: !GetAtt BatchQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 5}
        # Rows that are gone and had their value in S3.
        Spills:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt Table.StreamArn
            StartingPosition: TRIM_HORIZON
            FunctionResponseTypes: [ReportBatchItemFailures]
            MaximumRetryAttempts: 20
            FilterCriteria:
              Filters:
                - Pattern: '{"dynamodb": {"OldImage": {"spill": {"S": [{"prefix": "spills/"}]}}}}'
        CatalogSpills:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt CatalogTable.StreamArn
            StartingPosition: TRIM_HORIZON
            FunctionResponseTypes: [ReportBatchItemFailures]
            MaximumRetryAttempts: 20
            FilterCriteria:
              Filters:
                - Pattern: '{"dynamodb": {"OldImage": {"spill": {"S": [{"prefix": "spills/"}]}}}}'
        Sweep:
          Type: Schedule
          Properties: {Schedule: rate(1 minute)}

  Indexer:
    Type: AWS::Serverless::Function
    Metadata: {SkipBuild: true}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-indexer
      CodeUri: functions/indexer
      Role: !GetAtt IndexerRole.Arn
      LoggingConfig: {LogGroup: !Ref Logs}
      Timeout: 300
      Events:
        # A record only wakes the indexer, which then follows the catalog's log. So one that fails
        # can be dropped: the sweep writes another every minute.
        Changes:
          Type: DynamoDB
          Properties:
            Stream: !GetAtt CatalogTable.StreamArn
            StartingPosition: TRIM_HORIZON
            BatchSize: 1000
            MaximumRetryAttempts: 1
            MaximumRecordAgeInSeconds: 3600
            FilterCriteria:
              Filters:
                - Pattern: '{"dynamodb": {"Keys": {"pk": {"S": ["catalog/log", "catalog/wake"]}}}}'

  SandboxLayer:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile, WorkingDirectory: .}
    Properties:
      LayerName: !Sub ${AWS::StackName}-sandbox
      ContentUri: layers/sandbox
      RetentionPolicy: Delete

  # Claude's scripts run here. It is not a Serverless::Function, so that it gets nothing from
  # Globals: no variables, no core layer and no place in the VPC.
  Sandbox:
    Type: AWS::Lambda::Function
    Metadata: {SkipBuild: true}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-sandbox
      Code: functions/sandbox
      Handler: handler.handle
      Runtime: python3.13
      Architectures: [x86_64]
      Layers: [!Ref SandboxLayer]
      Role: !GetAtt SandboxRole.Arn
      LoggingConfig: {LogGroup: !Ref Logs}
      # Room for every script that waits in memory, each at its limit.
      MemorySize: 2560
      Timeout: 60

  # Data. It is kept when the stack is deleted.

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
      StreamSpecification: {StreamViewType: OLD_IMAGE}

  CatalogTable:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}
      StreamSpecification: {StreamViewType: OLD_IMAGE}

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      # A table can be restored to any time in 35 days, so its values have to last as long.
      VersioningConfiguration: {Status: Enabled}
      LifecycleConfiguration:
        Rules:
          - Id: deleted-values
            Status: Enabled
            NoncurrentVersionExpiration: {NoncurrentDays: 35}
            ExpiredObjectDeleteMarker: true
          - Id: old-snapshots
            Status: Enabled
            Prefix: index/
            NoncurrentVersionExpiration: {NoncurrentDays: 1}

  ConnectionsKey:
    Type: AWS::KMS::Key
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: Encrypts the tokens of users' connections.
      EnableKeyRotation: true

  # One node is enough: the catalog can rebuild it, and search works while it is down.
  Domain:
    Type: AWS::OpenSearchService::Domain
    Condition: NewDomain
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      EngineVersion: OpenSearch_3.5
      ClusterConfig: {InstanceType: !Ref OpenSearchInstanceType, InstanceCount: 1}
      EBSOptions: {EBSEnabled: true, VolumeType: gp3, VolumeSize: 10}
      EncryptionAtRestOptions: {Enabled: true}
      NodeToNodeEncryptionOptions: {Enabled: true}
      DomainEndpointOptions: {EnforceHTTPS: true, TLSSecurityPolicy: Policy-Min-TLS-1-2-2019-07}

  # Queues. A message stays hidden for longer than the worker can run.

  JobsQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 960
      MessageRetentionPeriod: 1209600
      RedrivePolicy: {deadLetterTargetArn: !GetAtt JobsDeadLetters.Arn, maxReceiveCount: 10}

  # What is left to do for runs that someone is waiting for.
  StepsQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 960
      RedrivePolicy: {deadLetterTargetArn: !GetAtt StepsDeadLetters.Arn, maxReceiveCount: 5}

  # What is left to do for jobs.
  BatchQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 960
      RedrivePolicy: {deadLetterTargetArn: !GetAtt StepsDeadLetters.Arn, maxReceiveCount: 5}

  JobsDeadLetters:
    Type: AWS::SQS::Queue
    Properties: {MessageRetentionPeriod: 1209600}

  StepsDeadLetters:
    Type: AWS::SQS::Queue
    Properties: {MessageRetentionPeriod: 1209600}

  # Permissions

  FunctionPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What every function needs in order to run.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn
          # Without it, S3 answers 403 for a missing key.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn
          - !If
            - Traced
            - Effect: Allow
              Action: [xray:PutTraceSegments, xray:PutTelemetryRecords]
              Resource: "*"
            - !Ref AWS::NoValue
          - !If
            - InVpc
            - Effect: Allow
              Action:
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:AssignPrivateIpAddresses
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"
            - !Ref AWS::NoValue

  RunPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: What the api and the worker need in order to work runs.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:GetItem, dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem]
            Resource: [!GetAtt Table.Arn, !GetAtt CatalogTable.Arn]
          - Effect: Allow
            Action: [dynamodb:BatchGetItem, dynamodb:UpdateItem]
            Resource: !GetAtt Table.Arn
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
            Resource: !Sub ${Bucket.Arn}/*
          - Effect: Allow
            Action: sqs:SendMessage
            Resource: [!GetAtt StepsQueue.Arn, !GetAtt BatchQueue.Arn]
          - Effect: Allow
            Action: [kms:GenerateDataKey, kms:Decrypt]
            Resource: !GetAtt ConnectionsKey.Arn
          - Effect: Allow
            Action: secretsmanager:GetSecretValue
            Resource:
              - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}/tools/*
              - !Sub arn:${AWS::Partition}:secretsmanager:${AWS::Region}:${AWS::AccountId}:secret:${AWS::StackName}/own/*
          - !If
            - AnyDomain
            - Effect: Allow
              Action: es:ESHttpPost
              Resource: !Sub
                - ${Arn}/${SearchIndexPrefix}-*/_search
                - Arn: !If [NewDomain, !GetAtt Domain.Arn, !Ref OpenSearchArn]
            - !Ref AWS::NoValue
          - !If
            - OnBedrock
            - Effect: Allow
              Action: bedrock:InvokeModelWithResponseStream
              Resource: !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/${BedrockGeography}.anthropic.claude-*
            - !Ref AWS::NoValue
          # A profile passes each request to the model in one of its regions.
          - !If
            - OnBedrock
            - Effect: Allow
              Action: bedrock:InvokeModelWithResponseStream
              Resource: !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/anthropic.claude-*
              Condition:
                StringLike:
                  bedrock:InferenceProfileArn: !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/${BedrockGeography}.anthropic.claude-*
            - !Ref AWS::NoValue
          - !If
            - ClaudeOnAws
            - Effect: Allow
              Action: [aws-external-anthropic:CreateInference, aws-external-anthropic:CountTokens]
              Resource: !Sub arn:${AWS::Partition}:aws-external-anthropic:${AWS::Region}:${AWS::AccountId}:workspace/${ClaudeWorkspaceId}
            - !Ref AWS::NoValue
          # Its gateway gets a token for Anthropic in the caller's name, as in AnthropicInferenceAccess.
          - !If
            - ClaudeOnAws
            - Effect: Allow
              Action: sts:GetWebIdentityToken
              Resource: "*"
              Condition:
                StringEquals: {aws:CalledViaLast: aws-external-anthropic.amazonaws.com}
            - !Ref AWS::NoValue
          - !If
            - ClaudeOnAws
            - {Effect: Allow, Action: sts:TagGetWebIdentityToken, Resource: "*"}
            - !Ref AWS::NoValue
          - !If
            - ToolRoles
            - Effect: Allow
              Action: sts:AssumeRole
              Resource: !Split [",", !Ref ToolRoleArns]
            - !Ref AWS::NoValue
          - !If
            - ToolFunctions
            - Effect: Allow
              Action: lambda:InvokeFunction
              Resource: !Split [",", !Ref ToolFunctionArns]
            - !Ref AWS::NoValue
          # However wide that list is: whoever can invoke the worker can make an admin key.
          - Effect: Deny
            Action: lambda:InvokeFunction
            Resource:
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-worker
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-worker:*

  ApiRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref FunctionPolicy, !Ref RunPolicy]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref FunctionPolicy, !Ref RunPolicy]
      Policies:
        - PolicyName: sandbox
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt Sandbox.Arn}
        - PolicyName: queues
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: [!GetAtt StepsQueue.Arn, !GetAtt BatchQueue.Arn, !GetAtt JobsQueue.Arn]
              - Effect: Allow
                Action: sqs:SendMessage
                Resource: [!GetAtt JobsQueue.Arn, !GetAtt JobsDeadLetters.Arn]
              - Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator]
                Resource: [!GetAtt Table.StreamArn, !GetAtt CatalogTable.StreamArn]
              - Effect: Allow
                Action: dynamodb:ListStreams
                Resource: "*"
              - !If
                - ReplyQueues
                - Effect: Allow
                  Action: sqs:SendMessage
                  Resource: !Split [",", !Ref ReplyQueueArns]
                - !Ref AWS::NoValue
              - !If
                - RunEvents
                - Effect: Allow
                  Action: events:PutEvents
                  Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/${EventBusName}
                - !Ref AWS::NoValue

  SandboxRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      Policies:
        - PolicyName: logs
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn

  IndexerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}
      ManagedPolicyArns: [!Ref FunctionPolicy]
      Policies:
        - PolicyName: index
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator]
                Resource: !GetAtt CatalogTable.StreamArn
              - Effect: Allow
                Action: dynamodb:ListStreams
                Resource: "*"
              - Effect: Allow
                Action: [dynamodb:GetItem, dynamodb:Query]
                Resource: !GetAtt CatalogTable.Arn
              - Effect: Allow
                Action: dynamodb:PutItem
                Resource: !GetAtt CatalogTable.Arn
                Condition:
                  ForAllValues:StringEquals: {dynamodb:LeadingKeys: [catalog/wake]}
              # Its own rows: no thread and no key.
              - Effect: Allow
                Action:
                  - dynamodb:GetItem
                  - dynamodb:BatchGetItem
                  - dynamodb:Query
                  - dynamodb:PutItem
                  - dynamodb:DeleteItem
                Resource: !GetAtt Table.Arn
                Condition:
                  ForAllValues:StringLike: {dynamodb:LeadingKeys: [index/*, spills/*]}
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
                Resource: !Sub ${Bucket.Arn}/index/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: !Sub ${Bucket.Arn}/spills/*
              - !If
                - AnyDomain
                - Effect: Allow
                  Action: [es:ESHttpHead, es:ESHttpPut, es:ESHttpPost, es:ESHttpDelete]
                  Resource: !Sub
                    - ${Arn}/${SearchIndexPrefix}-*
                    - Arn: !If [NewDomain, !GetAtt Domain.Arn, !Ref OpenSearchArn]
                - !Ref AWS::NoValue

  # Logs and alarms

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /toolcrib/${AWS::StackName}
      RetentionInDays: !Ref LogDays

  JobsDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A job was refused or kept failing. Its `cause` attribute may say why.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt JobsDeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notified, [!Ref AlarmTopicArn], []]

  StepsDeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A task kept failing in the worker. The sweep goes on trying it.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt StepsDeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notified, [!Ref AlarmTopicArn], []]

  ErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A function logged an error, such as a delivery that failed for good.
      Namespace: toolcrib
      MetricName: Errors
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notified, [!Ref AlarmTopicArn], []]

  ClaudeUnavailableAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Claude refuses the account or is down, so chats fail and jobs wait. The log has the cause.
      Namespace: toolcrib
      MetricName: ClaudeUnavailable
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      # Longer than a job's longest pause, so that the alarm stays on while jobs wait.
      Period: 1200
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notified, [!Ref AlarmTopicArn], []]

  ApiErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The API answered with a 5xx status.
      Namespace: AWS/ApiGateway
      MetricName: 5XXError
      Dimensions: [{Name: ApiName, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notified, [!Ref AlarmTopicArn], []]

  WorkerErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The worker crashed or timed out.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Worker}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notified, [!Ref AlarmTopicArn], []]

  IndexLagAlarm:
    Type: AWS::CloudWatch::Alarm
    # Or it would go off while a new domain keeps the functions waiting.
    DependsOn: [Indexer, Worker]
    Properties:
      AlarmDescription: Tools have waited 15 minutes for the indexer, or the sweep has stopped.
      Namespace: toolcrib
      MetricName: IndexLag
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 3
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: breaching
      AlarmActions: !If [Notified, [!Ref AlarmTopicArn], []]

  OpenSearchAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: AnyDomain
    Properties:
      AlarmDescription: OpenSearch keeps failing. Searches use the functions' own index.
      Namespace: toolcrib
      MetricName: OpenSearchFailures
      Dimensions: [{Name: service, Value: !Ref AWS::StackName}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [Notified, [!Ref AlarmTopicArn], []]

Outputs:
  Url:
    Description: The value for TOOLCRIB_URL, and the console's address.
    Value: !Sub https://${Gateway}.execute-api.${AWS::Region}.${AWS::URLSuffix}/api/
  JobsQueueUrl:
    Description: Where producers send runs.
    Value: !Ref JobsQueue
  JobsDeadLettersUrl:
    Description: Where jobs go that were refused.
    Value: !Ref JobsDeadLetters
  RoleArns:
    Description: The roles that a tool's role, or a resource in another account, has to trust.
    Value: !Sub ${ApiRole.Arn},${WorkerRole.Arn}
