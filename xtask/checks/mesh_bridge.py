"""An AgentField node that calls the node `rust` and reports usage. mesh_nodes.py says how it is kept on loopback.

python mesh_bridge.py PORT CONTROL_PLANE_URL
"""

import sys
from typing import Any

from mesh_nodes import HOST, confine


def main() -> None:
    port, server = sys.argv[1:]
    url = confine(int(port))
    from agentfield import Agent
    from agentfield.cost_tracker import get_current_cost_tracker

    app: Any = Agent(node_id="python", agentfield_server=server, callback_url=url)

    @app.reasoner()
    async def relay(text: str) -> dict:
        return {"echoed": await app.call("rust.repeat", text, 2), "session": app.ctx.session_id}

    @app.reasoner()
    async def think() -> dict:
        tracker: Any = get_current_cost_tracker()
        tracker.record("small", prompt_tokens=1000, completion_tokens=200, cost_usd=0.01)
        tracker.record("large", prompt_tokens=3000, completion_tokens=400, cost_usd=0.25, cache_read_tokens=500)
        return {"thought": "done"}

    app.serve(host=HOST, port=int(port), log_level="warning")


if __name__ == "__main__":
    main()
