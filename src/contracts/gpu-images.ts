import { z } from 'zod';
import { image } from './gpu.js';
import { objectName } from './names.js';
import { validate } from './validate.js';

const VALIDATOR = 'nvcr.io/nvidia/gpu-operator:v26.7.0';

/** Each image's setting on the worker, and its default. Keep DCGM's version and its exporter's matched. */
const IMAGES = {
  driver: ['DRIVER_NVIDIA_IMAGE_BASENAME', undefined],
  driverValidation: ['DRIVER_NVIDIA_VALIDATION_IMAGE', VALIDATOR],
  toolkit: ['NVIDIA_CONTAINER_TOOLKIT_IMAGE', 'nvcr.io/nvidia/k8s/container-toolkit:v1.20.0'],
  toolkitValidation: ['NVIDIA_CONTAINER_TOOLKIT_VALIDATION_IMAGE', VALIDATOR],
  devicePlugin: ['DEVICE_PLUGIN_IMAGE', 'nvcr.io/nvidia/k8s-device-plugin:v0.20.0'],
  dcgm: ['DCGM_IMAGE', 'nvcr.io/nvidia/cloud-native/dcgm:4.6.0-1-ubuntu24.04'],
  dcgmExporter: ['DCGM_EXPORTER_IMAGE', 'nvcr.io/nvidia/k8s/dcgm-exporter:4.6.0-4.8.3-distroless'],
  driverExporter: ['DRIVER_NVIDIA_EXPORTER_IMAGE', undefined],
} as const;

export type ImageName = keyof typeof IMAGES;
export type Images = Partial<Record<ImageName, string>>;

const IMAGE_NAMES = Object.keys(IMAGES) as ImageName[];

export const mirror = z
  .string()
  .max(200)
  .regex(
    /^[\w.-]+(:\d+)?(\/[a-z0-9._-]+)*$/,
    'must be a registry with an optional path, such as registry.example.com/mirror',
  );

export const stackImages = z.strictObject({
  ...(Object.fromEntries(
    IMAGE_NAMES.map((name) => [
      name,
      image
        .nullish()
        .describe(
          `Image for ${name}. On a new install: the Temporal worker's ${IMAGES[name][0]}${IMAGES[name][1] ? ', else a pinned image' : ''}`,
        ),
    ]),
  ) as Record<ImageName, z.ZodOptional<z.ZodNullable<typeof image>>>),
  mirror: mirror.nullish().describe("Registry to use instead of every image's own registry"),
  pullSecrets: z.array(objectName).max(20).nullish().describe('Names of image pull Secrets'),
});

export const pinnedImage = (name: ImageName) => IMAGES[name][1];

export function onMirror(reference: string, registry: string | undefined): string {
  if (!registry || reference.startsWith(`${registry}/`)) return reference;
  return `${registry}/${reference.replace(/^([^/]*[.:][^/]*|localhost)\//, '')}`;
}

/** From the input, else from the worker's settings, else pinned. */
export function resolveImages(given: Images, env: Record<string, string | undefined>): Images {
  const entries = IMAGE_NAMES.map((name): [ImageName, string | undefined] => {
    const [setting, pinned] = IMAGES[name];
    const checked = () =>
      validate(z.object({ [setting]: image.optional() }), { [setting]: env[setting]?.trim() || undefined });
    return [name, given[name] ?? checked()[setting] ?? pinned];
  });
  return Object.fromEntries(entries.filter(([, reference]) => reference));
}
