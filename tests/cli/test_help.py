import typer

from rbi.cli.main import app


def test_every_flag_and_argument_says_more_than_its_default():
    unexplained = [
        (name, parameter.name)
        for name, command in typer.main.get_command(app).commands.items()
        for parameter in command.params
        if len((parameter.help or "").partition("[default")[0].split()) < 3
    ]
    assert unexplained == []
