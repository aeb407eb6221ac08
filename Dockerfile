# Untested: this image has never been built. See docs/deployment.md.
FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1 HF_HOME=/opt/models LASTSPOKE_DB=/data/lastspoke.db

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt \
        '/source[server,postgres,openai,anthropic]' \
    && useradd --create-home --uid 10001 lastspoke \
    && install --directory --owner lastspoke /data /opt/models

USER lastspoke
WORKDIR /home/lastspoke
RUN lastspoke download

EXPOSE 8000
ENTRYPOINT ["lastspoke"]
CMD ["serve", "--host", "0.0.0.0"]
