"""The promises. Each check is given every step that changed a row, and at the end the drained database."""

from tests.simulation.checks.claims import Claims
from tests.simulation.checks.followers import Followers
from tests.simulation.checks.orders import Orders
from tests.simulation.checks.periods import Periods
from tests.simulation.checks.redos import Redos
from tests.simulation.checks.runs import Runs
from tests.simulation.checks.safeguards import Safeguards
from tests.simulation.checks.tenants import Tenants

CHECKS = (Claims, Orders, Redos, Followers, Runs, Periods, Tenants, Safeguards)
