"""The values that every layer shares, and the protocols that join the layers. Start with protocols.py."""
