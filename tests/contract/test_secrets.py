import pytest

from toolcrib.errors import NotFound


class TestSecrets:
    def test_a_missing_secret_says_where_to_put_it_and_is_found_once_there(
        self, backend, set_secret
    ):
        with pytest.raises(NotFound, match=r"TOOLCRIB_SECRET_LATE|/tools/late"):
            backend.secrets.get("late")

        set_secret("late", "one")
        assert backend.secrets.get("late") == "one"
        set_secret("late", "two")
        assert backend.secrets.get("late", fresh=True) == "two"

    def test_white_space_around_a_secret_is_no_part_of_it(self, backend, set_secret):
        set_secret("from_a_file", " token\r\n")
        set_secret("blank", "\n")

        assert backend.secrets.get("from_a_file") == "token"
        with pytest.raises(NotFound):
            backend.secrets.get("blank")

    def test_toolcribs_own_secrets_and_tools_secrets_are_apart(self, backend, set_secret):
        set_secret("slack_bot_token", "ours", own=True)

        assert backend.own_secrets.get("slack_bot_token") == "ours"
        with pytest.raises(NotFound):
            backend.secrets.get("slack_bot_token")
