"""The client's side of the bus: sockets, keys, connections, requests and streams."""
