import pytest
from PIL import ImageEnhance, ImageFilter, ImageOps
from running_service import DIGITS, digits, known_digits, running

SPOILERS = {
    "darker": lambda picture: ImageEnhance.Brightness(picture).enhance(0.25),
    "brighter": ImageOps.invert,
    "blurred": lambda picture: picture.filter(ImageFilter.GaussianBlur(1.2)),
}


def drift(client):
    return client.get("/status").json()["drift"]


@pytest.mark.parametrize("change", SPOILERS)
def test_it_names_the_change_and_the_recovery(change, tmp_path):
    with running(DIGITS, tmp_path) as client:
        client.predict_all(known_digits(300))
        assert (drift(client)["state"], drift(client)["since"]) == ("fine", None)
        client.predict_all(known_digits(200, seed=1, spoil=SPOILERS[change]))
        changed = drift(client)
        assert (changed["state"], changed["cause"], changed["change"]) == (
            "changed",
            "camera",
            change,
        )
        shown = client.get("/review/inputs").json()
        assert (len(shown["earlier"]), len(shown["recent"])) == (6, 6)
        client.predict_all(known_digits(100, seed=2))
        assert (drift(client)["state"], drift(client)["drifted"]) == ("recovered", False)
        assert drift(client)["since"] > changed["since"]


def test_an_alarm_lasts_through_a_restart_and_a_switch(tmp_path):
    with running(DIGITS, tmp_path) as client:
        client.predict_all(known_digits(100) + digits(7)[:100])
        alarm = drift(client)
        assert (alarm["state"], alarm["cause"]) == ("changed", "new-class")
    with running(DIGITS, tmp_path) as client:
        assert all(drift(client)[key] == alarm[key] for key in ("state", "since", "cause"))
        assert "since the service started again" in drift(client)["message"]
        client.decide(client.sorted_clusters()[0], "name", "7").raise_for_status()
        client.learn_and_go_live()
        assert drift(client)["drifted"]
        assert drift(client)["silence"] == "No inputs since version 2 went live."
        (switch,) = client.get("/review/history?seconds=600").json()["switches"]
        assert switch["version"] == 2
        client.predict_all(known_digits(100, seed=2))
        assert drift(client)["state"] == "recovered"


@pytest.mark.parametrize("keep_images", [True, False])
def test_what_the_catch_all_takes_is_counted_and_shown(tmp_path, keep_images):
    dark = known_digits(100, spoil=SPOILERS["darker"])
    with running(DIGITS, tmp_path) as client:
        client.predict_all(dark[:60])
        client.decide_all("reject")
        client.learn_and_go_live()
    with running(DIGITS, tmp_path, keep_images=keep_images) as client:
        count = [one["rejected_by"] for one in client.predict(dark[60:])].count("catch-all")
        bars = client.get("/review/history?seconds=600").json()["bars"]
        assert drift(client)["n_caught"] == sum(bar["caught"] for bar in bars) == count > 30
        assert bool(client.get("/review/inputs").json()["caught"]) == keep_images
