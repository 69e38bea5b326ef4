# Serves an export, without torch. docs/serving.md says more.
#   podman build -t spl-uad .
#   podman run --rm --read-only -p 127.0.0.1:8000:8000 -e SPL_UAD_TOKEN -v ./my-export:/model:ro spl-uad

FROM python:3.11-slim AS build
WORKDIR /app
ENV PATH=/app/venv/bin:$PATH
COPY requirements-onnx.txt constraints.txt ./
# The groups from `calibrate` on are for other commands.
RUN python -m venv venv \
    && sed '/^# spl-uad calibrate/q' requirements-onnx.txt > serving.txt \
    && pip install --constraint constraints.txt --requirement serving.txt
COPY pyproject.toml README.md LICENSE LICENSE-STARTER ./
COPY src src
# The starter needs torch, and its weights are non-commercial.
RUN rm -r src/spl_uad_hf/starter && pip install --no-deps .

FROM python:3.11-slim
COPY --from=build /app/venv /app/venv
ENV PATH=/app/venv/bin:$PATH
USER 65534:65534
EXPOSE 8000
ENTRYPOINT ["spl-uad", "serve", "--model=/model", "--host=0.0.0.0"]
