# In a checkout:
#   docker build -f install/Dockerfile -t rbi .
#   docker build -f install/Dockerfile -t rbi:cuda --build-arg TORCH_BACKEND=cu130 .
# Torch's CUDA builds bring their own libraries, so one base image works for both.
FROM python:3.11-slim

ARG TORCH_BACKEND=cpu
ARG EXTRAS=grpc,ray,video
# Set this to the user id that owns the host's folder for the runs.
ARG USER_ID=1000

# For learner.compile.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -r /var/lib/apt/lists

WORKDIR /opt/rbi
# The dependencies come first, so that a change to the code does not install them again.
COPY pyproject.toml README.md LICENSE ./
COPY install/setup.sh install/
COPY rbi/__init__.py rbi/
# PYTHONDONTWRITEBYTECODE makes setup.sh compile all modules now, as the user rbi can't write here.
RUN PYTHONDONTWRITEBYTECODE=1 PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 sh install/setup.sh "$EXTRAS"
COPY rbi/ rbi/
RUN python -m compileall -q rbi \
    && useradd --no-log-init --create-home --uid "$USER_ID" rbi \
    && install --directory --owner rbi /data

USER rbi
WORKDIR /data
# XDG_STATE_HOME keeps the key that signs runs beside them, so that a new container trusts them.
ENV PATH=/opt/rbi/.venv/bin:$PATH RBI_BASE_DIR=/data XDG_STATE_HOME=/data/state \
    XDG_CACHE_HOME=/data/cache
ENTRYPOINT ["rbi"]
CMD ["--help"]
