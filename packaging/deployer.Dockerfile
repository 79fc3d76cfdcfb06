# A Marketplace app's deployer, on the image that Dockerfile beside this file makes. From the app's folder:
#   docker build --file path/to/deployer.Dockerfile --tag REGISTRY/APP/deployer:VERSION .
ARG BERTH=berth
ARG HELM=alpine/helm:4
FROM ${HELM} AS helm

FROM ${BERTH}
COPY --from=helm /usr/bin/helm /usr/local/bin/
COPY . /data/
ENTRYPOINT ["berth", "deployer"]
