"""Large values in S3."""

from toolcrib.backends.aws.clients import client, translated
from toolcrib.errors import Unavailable


class S3Blobs:
    def __init__(self, bucket: str) -> None:
        self._bucket = bucket

    def get(self, key: str) -> bytes | None:
        with translated("read from S3"):
            s3 = client("s3")
            try:
                value: bytes = s3.get_object(Bucket=self._bucket, Key=key)["Body"].read()
            except s3.exceptions.NoSuchKey:
                return None
            return value

    def put(self, key: str, value: bytes) -> None:
        with translated("write to S3"):
            client("s3").put_object(Bucket=self._bucket, Key=key, Body=value)

    def delete(self, folder: str) -> None:
        with translated("delete from S3"):
            s3 = client("s3")
            lister = s3.get_paginator("list_objects_v2")
            for page in lister.paginate(Bucket=self._bucket, Prefix=f"{folder}/"):
                if objects := [{"Key": found["Key"]} for found in page.get("Contents", [])]:
                    reply = s3.delete_objects(Bucket=self._bucket, Delete={"Objects": objects})
                    if errors := reply.get("Errors"):
                        raise Unavailable(f"Cannot delete from S3: {errors[0]['Code']}")
