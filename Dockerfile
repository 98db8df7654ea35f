FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY registry registry
COPY broker broker
COPY worker worker
COPY toolfleet toolfleet
RUN python -m venv /opt/toolfleet && /opt/toolfleet/bin/pip install --no-cache-dir -c constraints.txt ".[all]"

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home toolfleet
COPY --from=build /opt/toolfleet /opt/toolfleet
ENV PATH=/opt/toolfleet/bin:$PATH PYTHONUNBUFFERED=1
WORKDIR /app
COPY examples/shop.py ./
# A number, so that Kubernetes can tell that it is not root.
USER 10001
CMD ["toolfleet", "worker", "shop:registry"]
