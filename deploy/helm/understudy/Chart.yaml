apiVersion: v2
name: understudy
description: Shadows on-call with an AI agent, and scores the agent against what people really did
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
keywords: [sre, alertmanager, agents, shadow-mode]
