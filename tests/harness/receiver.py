"""A user's program at the far end of an egress. It prints each message as a form."""

import json
import sys
import threading
from concurrent import futures
from urllib.parse import urlencode


def show(topic, payload, key, headers):
    form = [("payload", payload), ("topic", topic), ("key", key)] + [("h." + n, v) for n, v in headers]
    sys.stdout.write("\n" + urlencode(form) + "&end=\n")
    sys.stdout.flush()


def serve_zeromq(address, kind, user, password, secret_key=""):
    import zmq
    from zmq.auth.thread import ThreadAuthenticator

    context = zmq.Context()
    socket = context.socket(getattr(zmq, kind))
    if secret_key:
        socket.curve_server, socket.curve_secretkey = True, secret_key.encode()
    else:
        guard = ThreadAuthenticator(context)
        guard.start()
        guard.configure_plain(passwords={user: password})
        socket.plain_server = True
    socket.bind("tcp://" + address)
    while True:
        topic, headers, payload = socket.recv_multipart()
        headers = json.loads(headers)
        show(topic, payload, headers.get("sluice-key", ""), headers.items())


def serve_grpc(address, stubs, token, limit, secure_address, cert, key):
    sys.path.insert(0, stubs)
    import grpc
    import sluice_pb2

    lock = threading.Lock()
    refused = []  # the first call with the header "refuse" is turned away

    def deliver(request, context):
        if dict(context.invocation_metadata()).get("authorization") != "Bearer " + token:
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "who are you?")
        with lock:
            if not refused and any(h.name == "refuse" for m in request.messages for h in m.headers):
                refused.append(True)
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "not now")
            for m in request.messages:
                show(m.topic, m.payload, m.key, [(h.name, h.value) for h in m.headers] + [("content-type", m.content_type)])
        return sluice_pb2.DeliverResponse()

    server = grpc.server(futures.ThreadPoolExecutor(4), options=[("grpc.max_receive_message_length", int(limit))])
    handler = grpc.unary_unary_rpc_method_handler(deliver, sluice_pb2.DeliverRequest.FromString, sluice_pb2.DeliverResponse.SerializeToString)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("sluice.v1.Receiver", {"Deliver": handler})])
    server.add_insecure_port(address)
    with open(key, "rb") as k, open(cert, "rb") as c:
        server.add_secure_port(secure_address, grpc.ssl_server_credentials([(k.read(), c.read())]))
    server.start()
    server.wait_for_termination()


{"zmq": serve_zeromq, "grpc": serve_grpc}[sys.argv[1]](*sys.argv[2:])
