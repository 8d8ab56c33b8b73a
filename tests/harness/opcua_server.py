"""An OPC UA server. Its arguments are a port, and one of:

  (none)      the folder Press, with a variable of each kind. It prints each write, and never answers one to Hang.
  secure DIR  the same, with DIR/server.pem and its key. It takes the user "ann", and DIR/user.pem.
  counting    Count and Logged rise together, and Logged has a history. SIGUSR1 ends every session and
              counts 2,500 at once. SIGUSR2 counts and sets Once to 1, in a message that it loses for good.
  load N      N variables, which each change ten times a second.
"""

import asyncio
import itertools
import signal
import sys
import time
from datetime import UTC, datetime

from asyncua import Server, ua
from asyncua.common.callback import CallbackType
from asyncua.crypto import uacrypto
from asyncua.crypto.permission_rules import User, UserRole

port, mode, argument = (sys.argv[1:] + ["", ""])[:3]
Type = ua.VariantType


class Users:
    certificate = None

    def get_user(self, iserver, username=None, password=None, certificate=None):
        known = (username, password) == ("ann", "open-sesame") or username is None and certificate == self.certificate
        return User(role=UserRole.User) if known or mode != "secure" else None


async def add(parent, name, value, kind=None):
    return await parent.add_variable(ua.NodeId(name, 2), ua.QualifiedName(name, 2), value, kind)


async def put(server, node, value, status=0, when=None):
    when = when or datetime.now(UTC)
    await server.write_attribute_value(node.nodeid, ua.DataValue(ua.Variant(value), ua.StatusCode(status), SourceTimestamp=when))


def print_write(event, _):
    for write in event.request_params.NodesToWrite if event.is_external else []:
        print("write", write.NodeId.Identifier, write.Value.Value.Value)
        if write.NodeId.Identifier == "Hang":
            time.sleep(3600)


async def press(server, folder):
    for name, value, kind in [
        ("Setpoint", 5, Type.Int16), ("Speed", 0.1, Type.Float), ("Run", True, None), ("Label", "press", None),
        ("Profile", [1.5, 2.5], None), ("Hang", 0, None),
    ]:
        await (await add(folder, name, value, kind)).set_writable()
    await put(server, await add(folder, "Temp", 0.0), 20.5, when=datetime(2020, 5, 6, 7, 8, 9, 500000, UTC))
    await put(server, await add(folder, "Worn", 0.0), 3.5, ua.StatusCodes.UncertainSensorNotAccurate)
    await put(server, await add(folder, "Broken", 0.0), 1.0, ua.StatusCodes.BadSensorFailure)
    await add(folder, "Limits", ua.Range(0, 1))
    await add(folder, "Odd: ${HOME} #1", b"\x01\xff")
    for name in ["Motor1", "Motor2"]:
        motor = await folder.add_object(2, name)
        await motor.add_variable(2, "Amps", 2**64 - 1, Type.UInt64)
        await motor.add_variable(2, "Volts", 400)
    server.subscribe_server_callback(CallbackType.PreWrite, print_write)


async def count(server, once, nodes):
    await server.historize_node_data_change(nodes[1], count=100000)
    signals = []
    for number in signal.SIGUSR1, signal.SIGUSR2:
        asyncio.get_running_loop().add_signal_handler(number, signals.append, number)
    counter, service = itertools.count(1), server.iserver.subscription_service
    while True:
        steps, asked = 1, signals.pop() if signals else None
        if asked == signal.SIGUSR1:
            steps = 2500
            for session in list(server.iserver._external_sessions.values()):
                await session.close_session()
        for n in itertools.islice(counter, steps):
            for node in nodes:
                await put(server, node, n)
        if asked == signal.SIGUSR2:
            await put(server, once, 1)
            for subscription in [s for s in service.subscriptions.values() if s.pub_request_callback]:
                subscription._pop_publish_result()
                subscription._not_acknowledged_results.popitem()
        await asyncio.sleep(0.05)
        if asked:
            print("done", asked.name)


async def load(server, nodes):
    began = time.monotonic()
    for n in itertools.count(1):
        for node in nodes:
            await put(server, node, n + 0.25)
        await asyncio.sleep(max(0.001, began + n / 10 - time.monotonic()))


async def main():
    users = Users()
    server = Server(user_manager=users)
    await server.init()
    server.set_endpoint(f"opc.tcp://127.0.0.1:{port}")
    await server.register_namespace("urn:press")
    if mode == "secure":
        await server.load_certificate(f"{argument}/server.pem")
        await server.load_private_key(f"{argument}/server-key.pem")
        users.certificate = uacrypto.der_from_x509(await uacrypto.load_certificate(f"{argument}/user.pem"))
    else:
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    folder = await server.nodes.objects.add_folder(2, "Press")
    if mode == "counting":
        work = count(server, await add(folder, "Once", 0), [await add(folder, name, 0) for name in ["Count", "Logged"]])
    elif mode == "load":
        work = load(server, [await add(folder, f"Sensor{i}", 0.0) for i in range(int(argument))])
    else:
        await press(server, folder)
        work = asyncio.Event().wait()
    async with server:
        await work


asyncio.run(main())
