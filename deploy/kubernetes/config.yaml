# The files are the keys of a Secret named cronfan, which you create; see docs/deploying.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cronfan
data:
  CRONFAN_APP: billing:app
  CRONFAN_DATABASE_URL_FILE: /etc/cronfan/database-url
  # Remove this line to run without RabbitMQ.
  CRONFAN_BROKER_URL_FILE: /etc/cronfan/broker-url
