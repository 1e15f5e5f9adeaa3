"""Envelope encryption with KMS, which by itself takes only 4 KB. Each value has its own key."""

import base64

from toolcrib.backends.aws.clients import client, translated
from toolcrib.backends.sealing import KEY_BYTES, seal, unseal


class KmsCipher:
    def __init__(self, key_arn: str) -> None:
        self._key_arn = key_arn

    def encrypt(self, text: str, context: str) -> str:
        with translated("encrypt a token with KMS"):
            key = client("kms").generate_data_key(
                KeyId=self._key_arn, NumberOfBytes=KEY_BYTES, EncryptionContext={"row": context}
            )
        wrapped_key = base64.b64encode(key["CiphertextBlob"]).decode()
        return f"{wrapped_key}.{seal(key['Plaintext'], text, context)}"

    def decrypt(self, sealed: str, context: str) -> str:
        wrapped_key, _, rest = sealed.partition(".")
        with translated("decrypt a token with KMS"):
            key = client("kms").decrypt(
                KeyId=self._key_arn,
                CiphertextBlob=base64.b64decode(wrapped_key),
                EncryptionContext={"row": context},
            )
        return unseal(key["Plaintext"], rest, context)
