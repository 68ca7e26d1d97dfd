from testbed.flower.study_apps import client_app, server_app

__all__ = ["client_app", "server_app"]
