# ALGORITHM=ape GAME=pong docker compose -f install/compose.yml up
# `stop` saves the run, and the next `up` resumes it.
name: rbi

x-rbi: &rbi
  build:
    context: ..
    dockerfile: install/Dockerfile
  init: true
  stop_grace_period: 20s
  environment:
    RBI_STORE_DIR: /store
  volumes:
    - data:/data
    - store:/store

services:
  learner:
    <<: *rbi
    command: [learner, "${ALGORITHM:-rbi}", "${RUN:-demo}", "${GAME:-CartPole-v1}", "--run-dir=/data/results/${RUN:-demo}"]
  actors:
    <<: *rbi
    command: [actors, "${ALGORITHM:-rbi}", "${RUN:-demo}", "${GAME:-CartPole-v1}", "--run-dir=/data/results/${RUN:-demo}"]

volumes:
  data:
  # Each container has its own /dev/shm, so the store goes on this shared ramdisk instead.
  store:
    driver_opts:
      type: tmpfs
      device: tmpfs
      o: size=2g,mode=1777
