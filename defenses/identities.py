from testbed import Defense, Updates


class FollowsClients(Defense):
    """A stage that remembers what each client did, and so must see them one by one."""

    def memory_keys(self, updates: Updates, what: str) -> list[str]:
        return [f"{what} {client}" for client in updates.clients.tolist()]
