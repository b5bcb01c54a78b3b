from tests.support.setups import EVERY_SETUP

WITH_BROKER = [setup for setup in EVERY_SETUP if "+" in setup]
BOTH_BROKERS = ["postgres+rabbitmq", "sqlite+rabbitmq", "sqlite+rabbitmq-3.10"]
# A process that is frozen with SQLite's write lock stops all others, and no server is there to take it away.
ON_A_SERVER = [setup for setup in EVERY_SETUP if not setup.startswith("sqlite")]
