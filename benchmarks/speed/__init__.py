"""Speed beside plain transformers, llama.cpp, vLLM and the time of the linear layers alone."""
