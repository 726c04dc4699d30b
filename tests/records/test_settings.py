import pytest

from labelsieve import LabelsieveError, load_settings
from tests.support.command import labelsieve


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "labelsieve.toml").write_text("rate = 0.1\nseed = 1\nmax_labels = 5\n[sfm]\nalpha = 2\n")
    monkeypatch.setenv("LABELSIEVE_SEED", "2")
    monkeypatch.setenv("LABELSIEVE_RATE", "0.2")
    monkeypatch.setenv("LABELSIEVE_SFM__LAMBDA_FLOOR", "0.5")
    settings = load_settings(rate=0.3, max_labels=None)
    assert (settings.rate, settings.seed, settings.max_labels) == (0.3, 2, 5)
    assert (settings.sfm.alpha, settings.sfm.lambda_floor) == (2, 0.5)


def test_a_stream_overrides_only_what_it_names(tmp_path):
    (tmp_path / "labelsieve.toml").write_text(
        "rate = 0.1\nmax_labels = 5\n[streams.Door]\nrate = 0.5\nclasses = [1, 2]\n"
    )
    settings = load_settings()
    door = settings.for_stream("Door")
    assert (door.rate, door.max_labels, door.classes, settings.for_stream("other").rate) == (0.5, 5, ("1", "2"), 0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_lables = 5", "max_lables: no such setting"),
        ("[streams.a]\nrat = 0.1", "streams.a.rat: no such setting"),
        ("[kafka]\npasword = 'x'", "kafka.pasword: no such setting"),
        ("rate = 10", r"rate: .* less than or equal to 1 \(got 10\)"),
        ("rate = nan", "rate"),
        ("rate = ", "labelsieve.toml: .*line 1"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    (tmp_path / "labelsieve.toml").write_text(text + "\n")
    with pytest.raises(LabelsieveError, match=message):
        load_settings()


def test_a_misspelt_variable_is_one_line_of_error():
    done = labelsieve("tail", "samples", env={"LABELSIEVE_MAX_LABEL": "5"}, check=False)
    assert (done.returncode, done.stderr) == (1, "error: LABELSIEVE_MAX_LABEL: no such setting\n")


def test_a_secret_is_not_quoted_back(tmp_path):
    (tmp_path / "labelsieve.toml").write_text("[kafka]\nsasl_plain_password = 123456\n")
    with pytest.raises(LabelsieveError) as raised:
        load_settings()
    assert "123456" not in str(raised.value)


def test_a_ledger_password_with_an_at_sign_is_not_shown_as_the_host():
    done = labelsieve("status", "--ledger", "postgresql://job:hush@hush-2@127.0.0.1/ledger", check=False)
    assert (done.returncode, done.stderr) == (1, "error: ledger: write an @ in the password as %40\n")
