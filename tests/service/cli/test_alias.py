def test_the_alias_commands_move_list_and_roll_back(cli, service, tiny, aligned):
    def alias(*arguments):
        return cli("alias", *arguments, "--server", service.url)

    assert alias("set", "cli@test", tiny).status == 0
    assert alias("set", "cli@test", aligned["delta"], "--expected", "other").status == 2
    assert alias("set", "cli@test", aligned["delta"], "--expected", tiny, "--note", "[bold]<b>").status == 0
    assert aligned["delta"] in alias("list").out
    assert alias("rollback", "cli@test", "--json").json["target"] == str(tiny)
    assert "[bold]<b>" in alias("history", "cli@test").out
