"""Read what people have, and make definitions of it. Nothing here touches the store."""
