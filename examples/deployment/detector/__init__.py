"""An ordinary Flower app. Only `Defended` and `client_mod` come from the testbed."""
