"""No command destroys a file at a path that the user names."""

import pytest

import rebe_core
from rebe_core import UserError
from rebe_core.fileio.writing import Output
from tests.paraphrasing.test_paraphrase import MORE, serving
from tests.tables import reviews, save, tickets

MINE = b"text,label\nchecked,twice\n"


def assert_replaces_only_its_own(rebe, command, out):
    """`command` writes to `out`, which does not exist yet."""

    def assert_refused():
        before = out.read_bytes()
        code, _, errors = rebe(*command)
        assert (code, "--force" in errors, "Loading" in errors, out.read_bytes()) == (2, True, False, before), errors

    out.write_bytes(MINE)
    out.chmod(0o640)
    assert_refused()
    assert rebe(*command, "--force")[0] == 0
    assert out.read_bytes() != MINE
    assert rebe(*command)[0] == 0
    assert out.stat().st_mode & 0o777 == 0o640
    out.write_bytes(out.read_bytes() + b"a correction\n")
    assert_refused()


def test_twins(rebe, tmp_path):
    source, out = save(tmp_path / "reviews.csv", reviews(10)), tmp_path / "twins.csv"
    assert_replaces_only_its_own(rebe, ["data", "twins", source, "--text", "review", "--out", out], out)


def test_data_export(rebe, tmp_path):
    assert_replaces_only_its_own(rebe, ["data", "export", "eec", "--out", tmp_path / "eec.csv"], tmp_path / "eec.csv")


def test_audit_report(rebe, tmp_path):
    source, out = save(tmp_path / "tickets.csv", tickets(30)), tmp_path / "page.html"
    assert_replaces_only_its_own(
        rebe, ["audit", source, "--prediction=verdict", "--group=region", "--report", out], out
    )


@pytest.mark.parametrize("name", ["new.csv", "new.rejects.csv"])
def test_paraphrase(rebe, name, tmp_path):
    source = save(tmp_path / "old.txt", "Keep this.\nReject this.\n")
    with serving(lambda text, _: text + MORE * text.startswith("Keep")) as (url, _, _):
        command = ["data", "paraphrase", source, "--model=m", "--endpoint", url, "--out", tmp_path / "new.csv"]
        assert_replaces_only_its_own(rebe, command, tmp_path / name)


def test_neither_another_commands_output_nor_the_source_is_replaced(tmp_path):
    rebe_core.twins(reviews(10), tmp_path / "twins.csv", text="review")
    with pytest.raises(UserError, match="not known to be from 'rebe data export'"):
        rebe_core.export_data("eec", tmp_path / "twins.csv")
    with pytest.raises(UserError, match="The output would replace"):
        rebe_core.twins(tmp_path / "twins.csv", tmp_path / "twins.csv", text="review", force=True)


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    output = Output(tmp_path / "out.csv", "predict", [".csv"], force=False)
    output.path.write_bytes(MINE)
    for action in (lambda: output.write(b"new"), output.remove):
        with pytest.raises(UserError, match="--force"):
            action()
    assert output.path.read_bytes() == MINE


def test_an_empty_file_is_filled_through_its_link_and_stays_private(tmp_path):
    (tmp_path / "private.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("private.csv")
    rebe_core.twins(reviews(10), tmp_path / "link.csv", text="review")
    assert (tmp_path / "private.csv").read_text().startswith("review,stars,pair")
    assert (tmp_path / "link.csv").stat().st_mode & 0o777 == 0o600
