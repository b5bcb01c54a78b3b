"""Telling people when a problem begins and when it ends, through Apprise and `@app.on_problem`."""
