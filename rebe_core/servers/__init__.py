"""Models behind an HTTP API: vLLM, SGLang, llama.cpp and OpenAI-compatible chat servers."""
