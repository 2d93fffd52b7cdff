# The service, on the model at /data/model.ckpt. docs/service.md shows how to run it.
FROM python:3.12-slim

WORKDIR /build
COPY pyproject.toml README.md ./
COPY src src
RUN pip install --no-cache-dir ".[serve,onnx,siglip]" && useradd --uid 1000 openset

USER openset
WORKDIR /data
# The user that `docker run -u` names has no home, and torch asks for a name.
ENV HOME=/tmp USER=openset
EXPOSE 8000
ENTRYPOINT ["openset", "serve", "--host", "0.0.0.0"]
CMD ["/data/model.ckpt"]
