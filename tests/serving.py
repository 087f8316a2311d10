"""A real coordinator and real clients, as processes on loopback."""

import _thread
import contextlib
import datetime
import functools
import http.client
import http.server
import ipaddress
import json
import re
import socket
import socketserver
import subprocess
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import android_runtime
import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from forking import Forked
from support import as_rows, by_site, named, wait_for

import tff_fedavg as fedavg
from tflite_client.client import DeviceClient
from tflite_client.connection import Connection

JAVA = android_runtime.Java if android_runtime.IS_AVAILABLE else None
TOKEN = "correct-horse-battery-staple"


class Processes(contextlib.ExitStack):
    """Kills what it started on the way out."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._count = folder, 0

    def start(self, *command, fork=False, **options):
        """With `fork`, the command is the arguments of tff-fedavg."""
        self._count += 1
        log = self.folder / f"{self._count}.log"
        with log.open("w") as file:
            process = (
                Forked(command, (log, log))
                if fork
                else subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
            )
        self.enter_context(process)
        self.callback(process.kill)
        process.output, process.crash = log.read_text, lambda: (process.kill(), process.wait())
        return process

    def serve(self, *flags, port=0):
        own = f"--output_dir={self.folder}/run", f"--port={port}"
        server = self.start("serve", *own, *flags, fork=True)

        def url():
            assert server.poll() is None, server.output()
            return re.search(r"Listening on (\S+:(\d+)),", server.output())

        server.url, server.port = wait_for(url).group(1, 2)
        return server

    def python_client(self, python, url, name, x, y, *flags):
        arrays = named(x=x, y=y)
        if "x.sample_weight" in arrays:
            arrays |= {key: arrays.pop(f"x.{key}") for key in ("x", "sample_weight")}
        np.savez(self.folder / f"{name}.npz", **arrays)
        options = [f"--dataset={self.folder}/{name}.npz", f"--cache_dir={self.folder}/cache"]
        return self.site(python, url, name, *options, *flags)

    def python_clients(self, python, url, population, *flags):
        return [
            self.python_client(python, url, name, *population.examples(place), *flags)
            for place, name in enumerate(population.client_ids)
        ]

    def site(self, python, url, name, *flags):
        program = python, "-I", "-m", "tflite_client"
        return self.start(*program, f"--server={url}", f"--client_id={name}", *flags)


def serve_while(start_devices, count, folder, model, spec, config, test=None):
    """Serves from this process, which has TensorFlow loaded, and stops if a device fails."""
    devices = []
    with Processes(folder) as processes:

        def start(url):
            devices.extend(start_devices(processes, url))
            threading.Thread(target=stop_on_failure, daemon=True).start()

        def stop_on_failure():
            while None in (codes := {device.poll() for device in devices}) and not codes & {1, 2}:
                time.sleep(0.1)
            if codes & {1, 2}:
                _thread.interrupt_main()

        server = fedavg.ServeConfig(clients_per_round=count, port=0, device_test_fraction=0.0)
        with contextlib.suppress(KeyboardInterrupt):
            fedavg.serve(model, spec, config, server, folder / "served", test=test, on_ready=start)
        assert_all_finish(*sorted(devices, key=lambda device: device.poll() is None))


def serve_to(python, folder, model, data, config, examples=None, flags=lambda name: ()):
    """A process for each of the data's clients. The second is the Java one, where that can run."""
    names, java = data.train.client_ids, JAVA and JAVA()
    examples = examples or list(map(data.train.examples, range(len(names))))

    def start(processes, url):
        return [
            java.client(processes, url, name, *own)
            if java and name == names[1]
            else processes.python_client(python, url, name, *own, *flags(name))
            for name, own in zip(names, examples, strict=True)
        ]

    serve_while(start, len(names), folder, model, data.spec, config, data.test)


def serve_beside(work, folder, model, spec, config, test=None, **server):
    """Serves from this process while `work(url)` runs in a thread. The server ends with it.

    Devices train on all their examples, as a simulation's do, unless a test says otherwise.
    """
    server = {"device_test_fraction": 0.0, **server}
    outcome, is_serving = [], True

    def guarded(url):
        try:
            return work(url)
        finally:
            time.sleep(0.2)
            if is_serving and not (folder / "summary.json").exists():
                _thread.interrupt_main()

    with ThreadPoolExecutor(1) as thread:
        with contextlib.suppress(KeyboardInterrupt):
            try:
                fedavg.serve(
                    *(model, spec, config, fedavg.ServeConfig(port=0, **server), folder),
                    test=test,
                    on_ready=lambda url: outcome.append(thread.submit(guarded, url)),
                )
            finally:
                is_serving = False
        return outcome[0].result(60)


def fleet(data, cache, kinds=None, **options):
    """For `serve_beside`: a real client for each of the data's. A kind is a class, or `JAVA`."""

    def work(url):
        def one(place):
            name = data.train.client_ids[place]
            if (kind := (kinds or {}).get(name) or Connection) is JAVA:
                with Processes(cache.parent) as processes:
                    examples = data.train.examples(place)
                    return assert_all_finish(JAVA().client(processes, url, name, *examples))
            connection = kind(url, patience=5)
            return DeviceClient(
                connection, name, data.train.examples(place), cache, **options
            ).run()

        with ThreadPoolExecutor(len(data.train)) as threads:
            return list(threads.map(one, range(len(data.train))))

    return work


def sites(url, sources, folder, token=None, java=None, **options):
    """A real client for each, with a cache of its own. Returns its count, or its error.

    An option that is a dict has a value for some of the sites. The site named by `java` is the
    Java client, where that can run: it must finish, and has no count.
    """

    def one(name):
        own = {k: v.get(name) if isinstance(v, dict) else v for k, v in options.items()}
        try:
            connection = Connection(url, token, patience=20)
            return DeviceClient(connection, name, sources[name], folder / name, **own).run()
        except fedavg.FedAvgError as error:
            return str(error)

    names = [name for name in sources if not (JAVA and name == java)]
    with ThreadPoolExecutor(len(names)) as threads, Processes(folder) as processes:
        found = threads.map(one, names)
        if JAVA and java:
            assert_all_finish(JAVA().client(processes, url, java, as_rows(sources[java])))
        return dict(zip(names, found, strict=True))


@contextlib.contextmanager
def _running(server):
    """Yields its port."""
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextlib.contextmanager
def wiretap(url, flowing=None):
    """Yields another URL for the server, and the bytes of each connection's two directions.

    It stalls while the event `flowing` is not set.
    """
    heard = []

    def copy(source, target):
        heard.append(stream := bytearray())
        with contextlib.suppress(OSError):
            while block := source.recv(2**16):
                stream += block
                if flowing:
                    flowing.wait(60)
                target.sendall(block)
            target.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            address = "127.0.0.1", int(url.rpartition(":")[2])
            with contextlib.suppress(OSError), socket.create_connection(address) as server:
                (back := threading.Thread(target=copy, args=(server, self.request))).start()
                copy(self.request, server)
                back.join()

    with _running(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)) as port:
        yield f"http://127.0.0.1:{port}", heard


def assert_all_finish(*processes):
    for process in processes:
        assert process.wait(120) == 0, process.output()


def site(answer):
    """Yields its port. `answer` gives a request's status, headers and body, or answers itself."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if given := answer(self):
                status, headers, body = given
                self.send_response(status)
                for pair in {"Content-Length": len(body), **headers}.items():
                    self.send_header(*pair)
                self.end_headers()
                self.wfile.write(body)

        do_GET = do_PUT = do_POST = do_DELETE = do_OPTIONS = do_CONNECT = respond

    return _running(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))


@contextlib.contextmanager
def hosting(folder):
    """Yields its origin."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with _running(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)) as port:
        yield f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def rewriting_proxy(server, rewrite, also=()):
    """Stands for a later server, by changing each answer to a check-in."""

    def forward(call):
        status, body = request(server, call.command, call.path, call.body or None, **call.headers)
        is_check_in = call.path in ("/v1/checkin", *also)
        return status, {}, json.dumps(rewrite(json.loads(body))).encode() if is_check_in else body

    with site(forward) as port:
        yield types.SimpleNamespace(url=f"http://127.0.0.1:{port}")


def request(server, method, path, body=None, **headers):
    """`server` is a process, or its URL."""
    port = int(getattr(server, "url", server).rpartition(":")[2])
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
    response = connection.getresponse()
    return response.status, response.read()


class Device:
    """Speaks the protocol by hand."""

    def __init__(self, server, name, token=None):
        self.name = name
        self.connection = Connection(getattr(server, "url", server), token, patience=0)

    def check_in(self):
        return self.connection.request("POST", "/v1/checkin", {"client_id": self.name}).json()

    def assigned(self):
        def task():
            answer = self.check_in()
            time.sleep(answer.get("retry_after", [0])[0])
            return answer if answer["status"] == "train" else None

        self.task = wait_for(task, 30)
        self.headers = {"X-Assignment": self.task["token"]}
        return self

    def weights(self):
        response = self.connection.request("GET", "/v1/weights", None, self.headers, 2**24)
        return np.frombuffer(response.body, "<f4")

    def report(self, delta, examples=1, loss=1.0):
        body = delta if isinstance(delta, bytes) else np.asarray(delta, "<f4").tobytes()
        headers = {**self.headers, "X-Examples": str(examples), "X-Loss": str(loss)}
        response = self.connection.request("PUT", "/v1/report", body, headers)
        answer = json.loads(response.body)
        return response.status, answer.get("reason", answer["status"])


def tls_flags(folder):
    """Writes a certificate for 127.0.0.1, its key and the token. Returns the server's flags."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")])
    day, address = datetime.timedelta(1), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    (folder / "token").write_text(TOKEN + "\r\n")
    return [
        f"--tls_cert={folder}/cert.pem",
        f"--tls_key={folder}/key.pem",
        f"--token_file={folder}/token",
    ]


def serve_tables(folder, table, data, config, model=None, java=None, **server):
    """Each of a table's sites is a client with raw rows. The Java one is the first, unless named.

    `data` is a spec, or the flags for a survey.
    """
    own = by_site(table)
    work = functools.partial(sites, sources=own, folder=folder, java=java or min(own))
    server["clients_per_round"] = len(own)
    counts = serve_beside(work, folder / "served", model, data, config, **server)
    assert set(counts.values()) == {config.rounds}
    return folder / "served"
