"""`keyholder`: another party's process. It keeps the secret key, and decrypts each round's sum."""

import asyncio
import contextlib
import hashlib
import io
import json
import logging
import threading
from pathlib import Path

import numpy as np
from aiohttp import web

from tff_fedavg.config.serving import ServeConfig
from tff_fedavg.coordinator.attempt import Refusal
from tff_fedavg.coordinator.http.access import Access
from tff_fedavg.coordinator.http.listening import listening, receive
from tff_fedavg.run_folder.locking import exclusive
from tflite_client import homomorphic
from tflite_client.connection import KEY_HOLDER_VARIABLE
from tflite_client.errors import FedAvgError, reading, refuse_newer
from tflite_client.files import atomic_path, write_json, writing

FORMAT_VERSION = 1
SECRET_FILE, PUBLIC_FILE, RECORD_FILE, SUMS = "secret.key", "public.key", "keys.json", "sums"
_LARGEST_BODY, _STALL_SECONDS = 2**31, 60
_LOGGER = logging.getLogger(__name__)


def _make_keys(folder: Path) -> None:
    tenseal = homomorphic.library()
    context = tenseal.context(
        tenseal.SCHEME_TYPE.BFV, homomorphic.DEGREE, homomorphic.PLAIN_MODULUS
    )
    for name in (SECRET_FILE, PUBLIC_FILE):
        with atomic_path(folder / name) as partial:
            partial.touch(0o600 if name == SECRET_FILE else 0o644)
            only_adds = {"save_galois_keys": False, "save_relin_keys": False}
            partial.write_bytes(context.serialize(save_secret_key=name == SECRET_FILE, **only_adds))
    write_json(folder / RECORD_FILE, {"format_version": FORMAT_VERSION})


class Keys:
    def __init__(self, folder: Path, min_updates: int) -> None:
        """Makes them, unless the folder has them."""
        self._folder, self.min_updates, self._lock = folder, min_updates, threading.Lock()
        if not (folder / RECORD_FILE).exists():
            if (folder / PUBLIC_FILE).exists() or (folder / SECRET_FILE).exists():
                raise FedAvgError(
                    f"{folder} has a key but no {RECORD_FILE}. Choose another --key_dir."
                )
            _make_keys(folder)
        tenseal = homomorphic.library()
        with reading(folder, "a key holder's folder"):
            record = json.loads((folder / RECORD_FILE).read_bytes())
            refuse_newer(folder, record["format_version"], FORMAT_VERSION)
            self.public = (folder / PUBLIC_FILE).read_bytes()
            self._context = tenseal.context_from((folder / SECRET_FILE).read_bytes())
        self.fingerprint = homomorphic.PublicKey(self.public, str(folder / PUBLIC_FILE)).fingerprint

    def decrypt(self, body: bytes) -> tuple[np.ndarray, int]:
        """The values, and how many updates they are the sum of. It may be asked for again."""
        try:
            vectors = homomorphic.parsed(self._context, body)
            rows = np.stack([np.array(vector.decrypt(), np.int32) for vector in vectors])
        except (ValueError, RuntimeError):
            raise Refusal(422, "malformed", detail="it is not made of ciphertexts") from None
        headers, count = rows[:, : homomorphic.HEADER], int(rows[0, 0])
        tag, rest = np.divmod(headers[0, 1:], max(count, 1))
        if (
            (headers != headers[0]).any()
            or rest.any()
            or (tag < 0).any()
            or (tag >= homomorphic.TAG_BASE).any()
        ):
            detail = "it mixes rounds, or a device used another key"
            raise Refusal(422, "garbage", detail=detail)
        if count < self.min_updates:
            detail = f"it is of {count} updates, and {self.min_updates} are needed"
            raise Refusal(422, "too_few", detail=detail)
        # Two sums of one round would give away the difference.
        path = self._folder / SUMS / "".join(f"{digit:04x}" for digit in tag)
        digest = hashlib.sha256(body).hexdigest()
        with self._lock, writing(path):
            if path.exists() and path.read_text("utf-8") != digest:
                raise Refusal(422, "decrypted_before", detail="that round has had its sum")
            with atomic_path(path) as partial:
                partial.write_text(digest, "utf-8")
        return rows[:, homomorphic.HEADER :].ravel(), count


class KeyHolderApi:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get(homomorphic.KEY_ROUTE, self._public_key),
            web.get(homomorphic.SUM_ROUTE, self._terms),
            web.post(homomorphic.SUM_ROUTE, self._decrypt),
        ]

    async def _public_key(self, _: web.Request) -> web.Response:
        return web.Response(body=self._keys.public)

    async def _terms(self, _: web.Request) -> web.Response:
        return web.json_response({"min_updates": self._keys.min_updates})

    async def _decrypt(self, request: web.Request) -> web.Response:
        # A web page cannot send this header to another origin either.
        if request.headers.get("X-Key") != self._keys.fingerprint:
            raise Refusal(409, "other_key", detail="its key is not the one that the run began with")
        await receive(request, body := io.BytesIO(), _LARGEST_BODY, _STALL_SECONDS)
        label = request.headers.get("X-Round", "")[:12]
        try:
            values, count = await asyncio.to_thread(self._keys.decrypt, body.getvalue())
        except Refusal as refusal:
            _LOGGER.warning("Refused a sum for round %r: %s.", label, refusal.details["detail"])
            raise
        _LOGGER.info("Decrypted the sum of %d updates, for round %r.", count, label)
        return web.Response(body=values.astype("<i4").tobytes())


def hold_keys(folder: Path, min_updates: int, network: ServeConfig) -> None:
    """Until Ctrl-C. Of `network`, only the address, TLS and the token matter."""
    access = Access(network, [homomorphic.KEY_ROUTE], KEY_HOLDER_VARIABLE)

    async def answer(keys: Keys) -> None:
        async with listening(access, KeyHolderApi(keys).routes(), lambda _: None) as url:
            _LOGGER.info("Listening on %s, for sums of %d or more updates.", url, min_updates)
            _LOGGER.info(
                "The public key is %s, with SHA-256 %s.", folder / PUBLIC_FILE, keys.fingerprint
            )
            await asyncio.Event().wait()

    with access.reserve_port(), exclusive(folder), contextlib.suppress(KeyboardInterrupt):
        asyncio.run(answer(Keys(folder, min_updates)))
