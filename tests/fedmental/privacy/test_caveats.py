import pytest

from fedmental import InputError
from fedmental.config.parsing import load_config


@pytest.mark.parametrize("partition", ["keyed", "stratified"])
@pytest.mark.parametrize("noise", ["seeded", "secure"])
def test_a_run_says_what_its_epsilon_rests_on(small_run, caplog, partition, noise):
    _, result = small_run("posts/dp-fedavg", {"data.partition": partition, "privacy.noise": noise})
    for text in (caplog.text, " ".join(result["privacy"]["warnings"])):
        assert ("only if the partition is public" in text) == (partition == "stratified")
        assert ("whoever knows the seed" in text) == (noise == "seeded")
    assert result["privacy"]["rests_on_partition"] == (partition == "stratified")
    assert result["privacy"]["epsilon_replace"] == pytest.approx(2.15, abs=0.01)


@pytest.mark.parametrize("duplicates", ["keep", "drop"])
def test_dropping_duplicates_rests_on_the_partition(survey_run, duplicates):
    options = {"privacy.epsilon": 9, "data.duplicates": duplicates, "trainer.epochs": 1}
    _, result = survey_run("surveys/ft-transformer", options)
    assert result["privacy"]["rests_on_partition"] == (duplicates == "drop")


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        ("base: posts/dp", {}, ("keyed", "keep")),
        ("base: paper/llama-split", {}, ("stratified", "drop")),
        ("base: posts/dp\nformat: 1", {}, ("keyed", "keep")),
        ("format: 1", {}, ("stratified", "drop")),
        ("format: 1\ndata: {duplicates: keep}", {"data.partition": "keyed"}, ("keyed", "keep")),
    ],
)
def test_a_stored_config_keeps_its_defaults_and_a_base_is_todays(
    tmp_path, caplog, text, overrides, expected
):
    (tmp_path / "own.yaml").write_text(text)
    config = load_config(tmp_path / "own.yaml", overrides)
    assert (config.data.partition, config.data.duplicates) == expected
    assert ("today's base" in caplog.text) == ("base" in text and "format" in text)


def test_a_format_is_no_option():
    with pytest.raises(InputError, match="CHANGELOG"):
        load_config("posts/dp", {"format": 2})
