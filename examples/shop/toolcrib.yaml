# yaml-language-server: $schema=../../docs/toolcrib.schema.json
sources:
  shop:
    location: openapi.yaml
    base_url: https://shop.example.com
    description: Our orders and refunds.
    auth: {type: bearer, secret: shop}
    overrides:
      - {tools: ["delete*"], enabled: false}
      - {tools: [refundOrder], timeout_seconds: 60, hints: [money back]}

agents:
  support:
    callers: [bot]
    model: claude-sonnet-5-6
    instructions: Help our staff with customers' orders.
    tools: ["shop__*", "!shop__cancelOrder"]
    hot: [shop__getOrder]
  refunds:
    callers: ["@queue"]
    model: claude-haiku-5-5
    instructions: Settle the complaint in the message.
    tools: [shop__refundOrder, shop__cancelOrder]
    allow:
      - {tool: shop__refundOrder, if: {properties: {amount: {maximum: 50}}, required: [amount]}}
    output_schema:
      type: object
      properties: {refunded: {type: number}}
      required: [refunded]

destinations:
  results: {type: queue, url: "https://sqs.us-east-1.amazonaws.com/123456789012/results"}
