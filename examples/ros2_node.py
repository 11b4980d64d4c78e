"""A ROS 2 node: mono/image_raw and color/image_raw in, fused/image out. It has not been run under ROS.

python ros2_node.py --ros-args -p rig:=rig.yaml
"""

import threading

import rclpy
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from sensor_msgs.msg import Image

import duolens

rclpy.init()
node = rclpy.create_node("duolens")
rig = duolens.Rig.load(node.declare_parameter("rig", "rig.yaml").value)
publisher = node.create_publisher(Image, "fused/image", qos_profile_sensor_data)


def subscribe(topic):
    feed = duolens.Feed()

    def on_image(message):
        feed.push(memoryview(message.data), Time.from_msg(message.header.stamp).nanoseconds / 1e9)

    node.create_subscription(Image, topic, on_image, qos_profile_sensor_data)
    return feed


mono, color = subscribe("mono/image_raw"), subscribe("color/image_raw")
threading.Thread(target=rclpy.spin, args=[node], daemon=True).start()
with duolens.Pipeline(rig) as pipeline:
    width, height = pipeline.size
    for result in pipeline.stream(mono, color):
        message = Image(height=height, width=width, encoding="rgb8", step=3 * width)
        message.header.stamp = Time(nanoseconds=round(result.timestamp * 1e9)).to_msg()
        message.data.frombytes(result.image.tobytes())
        publisher.publish(message)
