"""One round of federated learning, written once: clients, adversary, server."""
