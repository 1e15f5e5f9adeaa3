"""The AWS calls that tools and deliveries make."""


class AwsCloud:
    """Imports boto3 on first use, because the local backend builds one too."""
