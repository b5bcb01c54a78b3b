"""A Django project, made as docs/django.md says. Django is set up once in a process, so each test starts its own."""

import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from sqlalchemy import make_url

from tests.docs.pages import ROOT, project_files

INSIDE = Path(__file__).with_name("inside")
INVOICES = "SELECT count(*), count(DISTINCT customer_id) FROM billing_invoice"
_ENGINES = {"sqlite": "sqlite3", "postgresql": "postgresql", "mysql": "mysql", "mariadb": "mysql"}
_MYSQL = "import pymysql\npymysql.install_as_MySQLdb()\n"
_SETTINGS = "shop/settings.py"
_USAGE = """
class Usage(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE, null=True)
    cents = models.IntegerField()
    kind = models.CharField(max_length=10, default="call")

    class Meta:
        ordering = ["-cents"]
"""


class Project:
    """`system` has the folder and the database. Its CRONFAN_DATABASE_URL is replaced by one that must stay unused."""

    def __init__(self, system, *, tasks=False, python=sys.executable):
        self.system, self.folder, self.python = system, system.folder, python
        self.decoy = self.folder / "decoy.db"
        self.env = system.env(app=None, database_url=f"sqlite:///{self.decoy}")
        self.run("-m", "django", "startproject", "shop", ".")
        self.manage("startapp", "billing")
        url = make_url(system.settings["database_url"])
        engine = _ENGINES[url.get_backend_name()]
        database = {"ENGINE": f"django.db.backends.{engine}", "NAME": url.database, "USER": url.username}
        database |= {"PASSWORD": url.password or "", "HOST": url.host or "", "PORT": url.port}
        database["OPTIONS"] = {"transaction_mode": "IMMEDIATE"} if engine == "sqlite3" else {}
        self.add(_SETTINGS, f"{_MYSQL * (engine == 'mysql')}DATABASES = {{'default': {database!r}}}")
        # Without Django's own apps, whose tables take seconds to make.
        self.add(_SETTINGS, 'INSTALLED_APPS, MIDDLEWARE, ROOT_URLCONF = ["billing"], [], None')
        for name, text in project_files(ROOT / "docs/django.md"):
            if tasks or not text.startswith("TASKS"):
                self.add(_SETTINGS if name == "settings.py" else name, text)
        self.add("billing/models.py", _USAGE)
        self.manage("makemigrations")

    def add(self, name, text):
        with open(self.folder / name, "a") as file:
            file.write(f"\n{textwrap.dedent(text)}\n")

    def configure(self, text):
        self.add(_SETTINGS, text)

    def run(self, *arguments, code=0):
        done = subprocess.run([self.python, *arguments], cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == code, (done.stdout + done.stderr)[-8000:]
        return done.stdout + done.stderr

    def manage(self, *arguments, code=0):
        return self.run("manage.py", *arguments, code=code)

    def test(self, *names):
        """Run these modules of `inside`, and the page's own test, with a second database."""
        other = {"ENGINE": "django.db.backends.sqlite3", "NAME": "other.db"}
        self.configure(f"DATABASES['other'] = {other!r}")
        for name in names:
            shutil.copy(INSIDE / f"{name}.py", self.folder / f"billing/test_{name}.py")
        assert "\nOK" in self.manage("test", "--noinput")

    def shell(self, code):
        return self.manage("shell", "--verbosity=0", "--command", textwrap.dedent(code))

    def start(self, *arguments):
        """From another folder, as a service manager would."""
        program = [self.python, self.folder / "manage.py", "cronfan"]
        return self.system.start_program(program, arguments, "/", self.env)


def begin_billing(project, customers):
    project.manage("migrate")
    project.shell(f"""
        from billing.jobs import Customer, bill
        Customer.objects.bulk_create(Customer(active=number > 0) for number in range({customers} + 1))
        bill.run()
    """)
    project.start("scheduler")
    return project.start("worker", "--processes", "2")


def assert_billed_once(project, customers):
    system = project.system
    system.wait_for(lambda: system.sql("SELECT state FROM cronfan_runs") == [("succeeded",)], 600, 0.3)
    assert system.sql(INVOICES) == [(customers, customers)]
    assert not project.decoy.exists()
