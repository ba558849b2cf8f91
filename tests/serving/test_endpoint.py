import re
import socket
import threading
from pathlib import Path

import httpx
import pytest
import uvicorn

PAGE = Path(__file__).parents[2] / "docs" / "serving.md"


@pytest.mark.slow
def test_the_manuals_endpoint_answers_over_http(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "sample"}
    samples = re.findall(
        r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )
    exec("\n".join(samples[:3]), namespace)
    server = uvicorn.Server(uvicorn.Config(namespace["app"], log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                bad = client.post("/predict", json=[{"mass": "heavy", "island": "Dream"}])
                rows = [{"mass": 6000, "island": "Biscoe"}, {"mass": 2500, "island": None}]
                good = client.post("/predict", json=rows)
        finally:
            server.should_exit = True
            thread.join()
    assert bad.status_code == 422
    assert 'index 0, column "mass"' in bad.json()["detail"]
    assert good.json() == namespace["predictor"](rows).to_dicts()
