# docker compose -f install/compose.yml -f install/compose.cuda.yml up
services:
  learner:
    build:
      args:
        TORCH_BACKEND: cu130
    gpus: all
