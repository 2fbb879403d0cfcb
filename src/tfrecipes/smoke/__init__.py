"""The smoke test, its data, and running it as another CPU."""
