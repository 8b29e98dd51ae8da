"""Speed beside plain transformers, llama.cpp and the time of the linear layers alone."""
