"""OpenAI's chat completions, so that chat front ends connect with a URL and a key."""
