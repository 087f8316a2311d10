"""Algorithm 1 of the paper: `client_update` is ClientUpdate, `federated_round` the server."""
