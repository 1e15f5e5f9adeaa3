"""Claude's API: the client, one streamed call, and the words that toolcrib sends."""
