"""Experience from other machines: actors on a Ray cluster, and thin clients over gRPC.

Ray's path is cluster, relay, ray_proxy, ray_actor. A thin client's is client, rpc_handler,
client_manager, client_session. Only `rbi.Client` is public.
"""
