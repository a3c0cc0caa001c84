"""Stores behind URLs. libcurl moves the bytes, and each cloud's own library supplies credentials and signatures."""
