from ampkit.cli import app

app(prog_name="ampkit")
