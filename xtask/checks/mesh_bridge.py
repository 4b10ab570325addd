"""An AgentField node that calls the node `rust`, kept on loopback as mesh_nodes.py describes.

python mesh_bridge.py PORT CONTROL_PLANE_URL
"""

import sys
from typing import Any

from mesh_nodes import HOST, confine


def main() -> None:
    port, server = sys.argv[1:]
    url = confine(int(port))
    from agentfield import Agent

    app: Any = Agent(node_id="python", agentfield_server=server, callback_url=url)

    @app.reasoner()
    async def relay(text: str) -> dict:
        return {"echoed": await app.call("rust.repeat", text, 2), "session": app.ctx.session_id}

    app.serve(host=HOST, port=int(port), log_level="warning")


if __name__ == "__main__":
    main()
