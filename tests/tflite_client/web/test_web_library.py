"""The packed library, in a new Vite app on an origin of its own."""

import encoders
import pytest
from browsing import opened
from numpy.testing import assert_allclose
from serving import hosting, request, serve_beside, site
from support import assert_same_weights, blobs, small_mlp

import tff_fedavg as fedavg
from tff_fedavg.coordinator.http.web_api import origins_in

pytestmark = pytest.mark.slow
START = """async ([server, clientId, data]) => {
  window.client = start({server, clientId});
  await client.setData(data);
  setTimeout(() => client.stop(), 60_000);
  window.outcome = client.run().catch((error) => `${error.name}: ${error.message}`);
}"""
REPORTS = "n => events.filter((event) => event.kind === 'report').length >= n"


@pytest.fixture(scope="module")
def app(web, tmp_path_factory):
    with hosting(web.build_app(tmp_path_factory.mktemp("app"))) as origin:
        yield origin


def started(tab, app, url, name, data):
    tab.goto(app)
    tab.evaluate(START, [url, name, data])
    return tab


@pytest.mark.in_ci("kept_state")
@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "scaffold", "local_steps": 7, "batch_size": 4},
        {"proximal_mu": 0.1, "quantization_bits": 8, "rotation": True, "local_epochs": 2},
    ],
    ids=["kept_state", "compression"],
)
def test_a_reload_and_a_lost_answer_count_nothing_twice(tmp_path, app, settings):
    arrays = blobs([30, 13])
    data = fedavg.from_arrays(**arrays)
    config = fedavg.TrainConfig(rounds=6, learning_rate=0.1, **settings)
    simulated = fedavg.train(data, small_mlp, config, tmp_path / "simulated")
    own = [
        dict(zip("xy", (a.tolist() for a in data.train.examples(k)), strict=True)) for k in (0, 1)
    ]

    def work(url):
        seen = []

        def lossy(call):
            """The answer to each second report is lost."""
            headers = {name: one for name, one in call.headers.items() if name != "Range"}
            status, body = request(url, call.command, call.path, call.body or None, **headers)
            seen.append(f"{call.command} {call.path}")
            if seen[-1] == "PUT /v1/report" and seen.count(seen[-1]) % 2:
                return None
            shared = {
                f"Access-Control-Allow-{one}": "*" for one in ("Origin", "Methods", "Headers")
            }
            return (200, shared, b"") if call.command == "OPTIONS" else (status, shared, body)

        with opened() as page, site(lossy) as port:
            first = f"http://127.0.0.1:{port}", "c000", own[0]
            started(page, app, *first)
            other = started(page.context.new_page(), app, url, "c001", own[1])
            page.wait_for_function(REPORTS, arg=2)
            started(page, app, *first)
            assert page.evaluate("outcome")["hasEnded"]
            assert other.evaluate("outcome") == {"hasEnded": True, "accepted": 6}
            assert sum("model.tflite" in one and "GET" in one for one in seen) <= 1
            test = {"x": arrays["x_test"].tolist(), "y": arrays["y_test"].tolist()}
            return other.evaluate("data => client.evaluate(data)", test)

    run, server = tmp_path / "served", {"clients_per_round": 2, "allow_origin": f"{app}/"}
    scores = serve_beside(work, run, small_mlp, data.spec, config, **server)
    assert_same_weights(run, "simulated", 1e-5)
    assert scores["value"] == pytest.approx(simulated.final_accuracy)


@pytest.mark.long
def test_text_goes_through_a_pretrained_encoder(tmp_path, app):
    table, bert = encoders.reviews(48), encoders.bert(tmp_path / "bert")
    flags = fedavg.DataConfig(
        label_column="y", text_columns="text", text_encoder=bert, test_fraction=0.0
    )
    data = fedavg.from_dataframe(table, client_column="site", config=flags)
    fedavg.train(data, None, config := fedavg.TrainConfig(rounds=3), tmp_path / "simulated")
    own = {
        name: {"table": rows.drop(columns="site").to_dict("records")}
        for name, rows in table.groupby("site")
    }
    first = min(own)

    def work(url):
        with opened() as page:
            for tab in [started(page.context.new_page(), app, url, *one) for one in own.items()]:
                assert tab.evaluate("outcome") == {"hasEnded": True, "accepted": 3}
            return tab.evaluate("data => client.predict(data)", own[first])

    run, server = tmp_path / "served", {"clients_per_round": 3, "allow_origin": app}
    found = serve_beside(work, run, None, data.spec, config, **server)
    expected = fedavg.predict(tmp_path / "simulated", table[table["site"] == first])
    assert_allclose([one["probability_1"] for one in found], expected["probability_1"], atol=1e-3)


def test_no_other_origin_is_allowed(tmp_path, app):
    def work(url):
        for origin, path, status in [
            (app, "/v1/checkin", 204),
            (app, "/status.json", 403),
            ("https://example.org", "/v1/checkin", 405),
        ]:
            assert request(url, "OPTIONS", path, Origin=origin)[0] == status
        assert request(url, "GET", "/join")[0] == 404
        with opened() as page:
            started(page, app, url, "a", {"x": [[0, 1, 2, 3, 4]], "y": [3]})
            return page.evaluate("outcome")

    spec, server = fedavg.DataSpec((5,), 3), {"clients_per_round": 1, "allow_origin": app}
    message = serve_beside(work, tmp_path / "run", small_mlp, spec, fedavg.TrainConfig(), **server)
    assert message == "FedAvgError: The data, example 0: y is 3; labels run from 0 to 2."
    assert origins_in("HTTPS://App.example.org:443/") == ["https://app.example.org"]
    for given in ("*", "app.example.org", "https://*.example.org", "https://example.org/app"):
        with pytest.raises(fedavg.FedAvgError, match="takes origins"):
            origins_in(given)
