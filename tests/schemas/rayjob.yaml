# A JSON Schema for part of KubeRay's RayJob. It is not KubeRay's CRD. It records names, types, enums and required
# fields from the Go types that the CRD is generated from (ray-project/kuberay, Apache-2.0, ray-operator/apis/ray/v1):
#   rayjob_types.go      at f6ef3f7b32639dc6555797512d7cb784bd436901
#   raycluster_types.go  at 5d8fa4784d173d75d80a3c0dce620c3125d0b28c
# `authOptions` and `autoscalerOptions.version` are from a later raycluster_types.go, whose commit is not known.
# A field that is not listed is refused: add it from those files. Pod templates are checked by Kubernetes' own schema.
type: object
additionalProperties: false
required: [apiVersion, kind, metadata, spec]
properties:
  apiVersion: {const: ray.io/v1}
  kind: {const: RayJob}
  metadata: {type: object}
  spec:
    type: object
    additionalProperties: false
    properties:
      activeDeadlineSeconds: {type: integer}
      backoffLimit: {type: integer}
      entrypoint: {type: string}
      jobId: {type: string}
      rayClusterSpec: {$ref: "#/$defs/cluster"}
      runtimeEnvYAML: {type: string}
      shutdownAfterJobFinishes: {type: boolean}
      submissionMode: {type: string}
      suspend: {type: boolean}
      ttlSecondsAfterFinished: {type: integer}
$defs:
  strings: {type: object, additionalProperties: {type: string}}
  cluster:
    type: object
    additionalProperties: false
    required: [headGroupSpec]
    properties:
      authOptions:
        type: object
        additionalProperties: false
        properties:
          mode: {enum: [disabled, token]}
          secretName: {type: string}
      autoscalerOptions:
        type: object
        additionalProperties: false
        properties:
          idleTimeoutSeconds: {type: integer}
          upscalingMode: {enum: [Default, Aggressive, Conservative]}
          version: {enum: [v1, v2]}
      enableInTreeAutoscaling: {type: boolean}
      headGroupSpec:
        type: object
        additionalProperties: false
        required: [rayStartParams, template]
        properties:
          enableIngress: {type: boolean}
          rayStartParams: {$ref: "#/$defs/strings"}
          serviceType: {type: string}
          template: {type: object}
      rayVersion: {type: string}
      workerGroupSpecs:
        type: array
        items:
          type: object
          additionalProperties: false
          required: [groupName, maxReplicas, minReplicas, rayStartParams, template]
          properties:
            groupName: {type: string}
            idleTimeoutSeconds: {type: integer}
            maxReplicas: {type: integer}
            minReplicas: {type: integer}
            numOfHosts: {type: integer}
            rayStartParams: {$ref: "#/$defs/strings"}
            replicas: {type: integer}
            template: {type: object}
