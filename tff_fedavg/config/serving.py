"""The coordinator's settings. docs/coordinator.md has the details."""

import dataclasses
import math

from tff_fedavg.config import rules, settings
from tff_fedavg.config.settings import setting, unchosen
from tflite_client.wire import protocol


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServeConfig:
    clients_per_round: int = setting(
        unchosen(10),
        settings.whole(1, 100_000),
        "M: a round commits once this many devices have reported.",
    )
    over_selection: float = setting(
        1.3, settings.between(1, 100), "Hand out this many times M assignments.", may_change=True
    )
    min_reports: int | None = setting(
        None, settings.whole(1), "Commit at the deadline with this many. Default: 80% of M.", True
    )
    round_seconds: float = setting(
        120.0, settings.POSITIVE, "The deadline, from a round's first assignment.", True
    )
    upload_seconds: float = setting(
        60.0, settings.POSITIVE, "Drop a transfer that stalls this long.", True
    )
    max_examples: int = setting(
        100_000, settings.whole(1, 2**24), "Refuse a report that claims more examples.", True
    )
    clip_norm: float | None = setting(None, settings.POSITIVE, "Clip each update to this L2 norm.")
    screen_updates: bool = setting(
        True, settings.SWITCH, "Set aside an update, or cut a weight, far beyond its peers'.", True
    )
    device_test_fraction: float = setting(
        unchosen(0.0),
        settings.BELOW_1,
        "Devices hold out this share of their data, and evaluate on it. Unless it is given, it is "
        "0.2 where the server has no test data.",
    )
    stay_seconds: float | None = setting(
        None, settings.NOT_NEGATIVE, "After the last round, serve the final model this long.", True
    )
    survey_clients: int | None = setting(
        None,
        settings.whole(1, 10_000),
        "Devices whose tables the preprocessing is fitted to. Default: M.",
        True,
    )
    admit: str | None = setting(
        None, settings.TEXT, "Ids of sites to take in although their data differs.", True
    )
    max_per_address: int | None = setting(
        None, settings.whole(1), "At most this many assignments a round to one IP address.", True
    )
    proxy_address: str | None = setting(
        None, settings.TEXT, "IP addresses or networks of proxies on other machines.", True
    )
    secure_threshold: float = setting(
        0.5,
        settings.BELOW_1,
        "More than this share of a client's neighbours must stay to the end of a secure round.",
        True,
    )
    secure_stage_seconds: float = setting(
        30.0, settings.POSITIVE, "The deadline of each later stage of a secure round.", True
    )
    repeat_hidden_sums: bool = setting(
        False,
        settings.SWITCH,
        "Repeat a hidden round with any devices, although that can reveal one's update.",
        True,
    )
    key_holder: str | None = setting(
        None, settings.TEXT, "A key holder's URL. Updates are then added under encryption.", True
    )
    key_holder_token_file: str | None = setting(
        None, settings.TEXT, "Its token, if any. Or set TFF_FEDAVG_KEY_HOLDER_TOKEN.", True
    )
    key_holder_ca_file: str | None = setting(
        None, settings.TEXT, "Certificates to trust it by.", True
    )
    host: str = setting("127.0.0.1", settings.TEXT, "The address to listen on.", True)
    port: int = setting(8080, settings.whole(0, 65535), "0 picks a free one.", True)
    tls_cert: str | None = setting(None, settings.TEXT, "A PEM certificate chain.", True)
    tls_key: str | None = setting(None, settings.TEXT, "Its PEM key, without a password.", True)
    token_file: str | None = setting(
        None, settings.TEXT, "A file with the enrolment token. Or set TFF_FEDAVG_TOKEN.", True
    )
    web: bool = setting(
        False, settings.SWITCH, "Offer /join, a page by which a browser takes part.", True
    )
    allow_origin: str | None = setting(
        None, settings.TEXT, "Origins whose own pages may use the web library here.", True
    )
    allow_insecure: bool = setting(
        False, settings.SWITCH, "Listen beyond loopback without TLS or without a token.", True
    )

    def __post_init__(self) -> None:
        settings.check(self)
        rules.check(server=self)

    def quorum_of(self, goal: int) -> int:
        return min(self.min_reports or -(-goal * 4 // 5), goal)

    @property
    def quorum(self) -> int:
        return self.min_reports or self.quorum_of(self.clients_per_round)

    @property
    def survey_goal(self) -> int:
        return self.survey_clients or self.clients_per_round

    @property
    def least_hidden(self) -> int:
        """How many a hidden sum must be of."""
        return 2 if self.min_reports == 2 else protocol.LEAST_HIDDEN

    @property
    def assignments(self) -> int:
        return math.ceil(self.clients_per_round * self.over_selection - 1e-9)
