"""AES-GCM, which both backends use. They differ in where the key comes from."""

import base64
import os

from toolcrib.errors import Unavailable

KEY_BYTES = 32
_NONCE_BYTES = 12


def seal(key: bytes, text: str, context: str) -> str:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(_NONCE_BYTES)
    sealed = AESGCM(key).encrypt(nonce, text.encode(), context.encode())
    return base64.b64encode(nonce + sealed).decode()


def unseal(key: bytes, sealed: str, context: str) -> str:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    data = base64.b64decode(sealed)
    nonce, rest = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
    try:
        return AESGCM(key).decrypt(nonce, rest, context.encode()).decode()
    except InvalidTag:
        raise Unavailable(
            "A stored token cannot be decrypted with this key. Restore the key, or connect again."
        ) from None
