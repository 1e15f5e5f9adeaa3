"""The files in 0.1.0/, and how to put them back into a home or into tables and a bucket.

Rows are JSON Lines, with each value byte for byte as the release stored it. Loading uses no code
of toolcrib's, so that today's code is the first to open the data.
"""

import base64
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

FOLDER = Path(__file__).with_name("0.1.0")


def read(name):
    return json.loads((FOLDER / name).read_text())


def load_home(home):
    shutil.copytree(FOLDER / "blobs", home / "blobs")
    with closing(sqlite3.connect(home / "toolcrib.db")) as database, database:
        database.executescript((FOLDER / "schema.sql").read_text())
        database.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?)", read_rows("sqlite.jsonl"))


def load_aws(dynamodb, s3, table, catalog_table, bucket):
    """Make the tables and the bucket, and fill them. Nothing expires in these tables."""
    create_aws(dynamodb, s3, table, catalog_table, bucket)
    for name, file in {table: "table.jsonl", catalog_table: "catalog-table.jsonl"}.items():
        puts = [{"PutRequest": {"Item": row}} for row in read_rows(file)]
        for start in range(0, len(puts), 25):
            reply = dynamodb.batch_write_item(RequestItems={name: puts[start : start + 25]})
            assert not reply.get("UnprocessedItems")
    for key, value in read_rows("bucket.jsonl"):
        s3.put_object(Bucket=bucket, Key=key, Body=value)


def create_aws(dynamodb, s3, table, catalog_table, bucket):
    keys = {"pk": "HASH", "sk": "RANGE"}
    for name in (table, catalog_table):
        dynamodb.create_table(
            TableName=name,
            BillingMode="PAY_PER_REQUEST",
            AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in keys],
            KeySchema=[{"AttributeName": key, "KeyType": kind} for key, kind in keys.items()],
        )
        dynamodb.get_waiter("table_exists").wait(TableName=name, WaiterConfig={"Delay": 1})
    s3.create_bucket(Bucket=bucket)


def write_rows(name, rows):
    lines = [json.dumps(row, default=_from_bytes, sort_keys=True) + "\n" for row in rows]
    (FOLDER / name).write_text("".join(lines))


def read_rows(name):
    lines = (FOLDER / name).read_text().splitlines()
    return [json.loads(line, object_hook=_to_bytes) for line in lines]


def _from_bytes(value):
    if value.isascii():
        return {"ascii": value.decode()}
    return {"base64": base64.b64encode(value).decode()}


def _to_bytes(value):
    if "ascii" in value:
        return value["ascii"].encode()
    return base64.b64decode(value["base64"]) if "base64" in value else value
